package ftpsession

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"haul/internal/ftp/ftpwire"
	"haul/internal/lab/check"
	"haul/internal/ranges"
)

func (s *site) loginForBlocks() *client {
	c := s.login()
	c.do("MODE E", 200)
	return c
}

func TestBlocksInAnyOrderOverReusedLinks(t *testing.T) {
	s := newSite(t)
	rapid.Check(t, func(rt *rapid.T) {
		c := s.loginForBlocks()
		defer c.leave()
		address := c.passive()
		conns := make([]*net.TCPConn, rapid.IntRange(1, 6).Draw(rt, "links"))
		for i := range conns {
			conns[i] = dial(t, address)
			defer conns[i].Close()
		}
		// All is sent before any reply is read.
		files := make([][]byte, rapid.IntRange(1, 2).Draw(rt, "files"))
		for i := range files {
			files[i] = noise(byte(i), rapid.IntRange(0, 20_000).Draw(rt, "size"))
			c.say(fmt.Sprint("STOR ", i))
			cuts := append(rapid.SliceOfN(rapid.IntRange(0, len(files[i])), 0, 8).Draw(rt, "cuts"), 0, len(files[i]))
			slices.Sort(cuts)
			for _, end := range rapid.Permutation(cuts[1:]).Draw(rt, "order") {
				start := cuts[max(slices.Index(cuts, end)-1, 0)]
				sendBlock(rt, rapid.SampledFrom(conns).Draw(rt, "link"), files[i], start, end)
			}
			sendEnd(rt, conns...)
		}
		for i, data := range files {
			c.want(150 - 25*min(i, 1))
			c.want(226)
			s.wantFile(fmt.Sprint(i), data)
		}
	})
}

func TestBlocksMustCoverTheFile(t *testing.T) {
	s, data := newSite(t), noise(1, 300)
	s.write("f", []byte("old"))
	c := s.loginForBlocks()
	conn := c.begin("STOR f")
	sendBlock(t, conn, data, 0, 100)
	sendBlock(t, conn, data, 200, 300)
	sendEnd(t, conn)
	c.want(451, "100 of 300 bytes are missing, from byte 100")

	conn = c.begin("ALLO 300", "STOR f")
	sendBlock(t, conn, data, 0, 200)
	sendEnd(t, conn)
	c.want(451, "from byte 200")

	conn = c.begin("STOR f")
	sendBlock(t, conn, data, 0, 300)
	conn.Close()
	c.want(426)

	send(t, c.begin("STOR f"), []byte("this is a stream, not blocks"))
	c.want(426, "descriptor")
	s.wantFile("f", []byte("old"))
}

func TestPipelinedBlocksNeverLandInAnotherFile(t *testing.T) {
	s := newSite(t)
	c := s.loginForBlocks()
	conn := dial(t, c.passive())
	sendBlock(t, conn, []byte("first"), 0, 5)
	sendEnd(t, conn)
	c.say("STOR missing/first", "STOR second")
	c.want(550)
	c.want(425)
	s.wantNames()

	s.write("second", []byte("second"))
	c.say("PORT "+hostPortOf(listen(t, "127.0.0.1")), "RETR first", "RETR second")
	c.want(200)
	c.want(550)
	c.want(425)
}

func TestBlocksRestartInANewSession(t *testing.T) {
	for _, noticed := range []bool{true, false} {
		t.Run(fmt.Sprint("the cut is noticed: ", noticed), func(t *testing.T) {
			s, data := newSite(t), noise(1, 4000)
			if !noticed {
				s.template.timing.checkpoint = 5 * time.Millisecond
			}
			s.write("f", []byte("old"))
			first := s.loginForBlocks()
			cut := first.begin("ALLO 4000", "STOR f")
			sendBlock(t, cut, data, 0, 1000)
			sendBlock(t, cut, data, 2000, 3000)
			if noticed {
				cut.Close()
			}
			for first.marked.Len() < 2000 {
				first.next()
			}
			s.wantFile("f", []byte("old"))

			c := s.loginForBlocks()
			c.do("REST 0-1001", 350)
			c.refused("STOR f", 554, "byte 1000")
			conn := c.begin("ALLO 4000", "REST "+ftpwire.FormatRanges(first.marked), "STOR f")
			sendBlock(t, conn, data, 3000, 4000)
			sendBlock(t, conn, data, 1000, 2000)
			sendEnd(t, conn)
			c.want(226)
			first.leave()
			s.wantFile("f", data)
			s.wantNames("f")

			// With nothing staged, the file that is there may be any version.
			c.do("REST 0-1000", 350)
			c.refused("STOR f", 554, "nothing is left")
		})
	}
}

func TestPartialUploads(t *testing.T) {
	s := newSite(t)
	s.write("f", []byte("0123456789"))
	c := s.loginForBlocks()
	patch := func(line, text string, code int) {
		conn := c.begin(line)
		sendBlock(t, conn, []byte(text), 0, len(text))
		sendEnd(t, conn)
		c.want(code)
	}
	patch("ESTO A 4 f", "ab", 226)
	s.wantFile("f", []byte("0123ab6789"))

	// A client may fill the gaps of a cut upload one by one.
	conn := c.begin("ALLO 6", "STOR g")
	sendBlock(t, conn, []byte("abcdef"), 0, 2)
	conn.Close()
	c.want(426)
	patch("ESTO A 2 g", "cd", 451)
	patch("ESTO A 4 g", "ef", 226)
	s.wantFile("g", []byte("abcdef"))
	s.wantNames("f", "g")
}

func TestPatchNeverPublishesAPartOfUnknownSize(t *testing.T) {
	s, old := newSite(t), noise(1, 5000)
	s.write("f", old)
	c := s.login()
	s.cut(c, noise(2, 1000), "STOR f")
	for _, offset := range []string{"0", "500", "1000"} {
		c.refused("ESTO A "+offset+" f", 554, "send the whole file")
	}
	s.wantFile("f", old)
}

// A stream's client would take a connection that was made for blocks, and its end for an empty file.
func TestNoStreamMeetsAnEarlyConnection(t *testing.T) {
	s := newSite(t)
	s.write("f", []byte("data"))
	c, l := s.loginForBlocks(), listen(t, "127.0.0.1")
	c.do("PORT "+hostPortOf(l), 200)
	accept(t, l)
	c.do("MODE S", 200)
	c.do("RETR f", 425, "PORT first")

	early := &earlyDial{make(chan *net.TCPConn, 1), func() {}}
	early.sockets <- dial(t, l.Addr().String())
	close(early.sockets)
	early.close()
	if _, err := accept(t, l).Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("an unused connection ended in %v", err)
	}
}

func TestParallelDownloads(t *testing.T) {
	s, data := newSite(t), noise(1, 40_000)
	s.write("f", data)
	c, l := s.loginForBlocks(), listen(t, "127.0.0.1")
	c.refused("RETR f", 425, "PORT")
	c.do("OPTS RETR StripeLayout=Blocked;Parallelism=3,3,3;", 200)
	c.do("PORT "+hostPortOf(l), 200)
	c.do("RETR f", 150)
	conns := []*net.TCPConn{accept(t, l), accept(t, l), accept(t, l)}
	want := func(data []byte, parts string) {
		t.Helper()
		got, expected := make([]byte, len(data)), make([]byte, len(data))
		came := receiveBlocks(t, got, conns...)
		for _, r := range came {
			copy(expected[r.Start:], data[r.Start:r.End])
		}
		if text := ftpwire.FormatRanges(came); text != parts {
			t.Fatalf("got %s, want %s", text, parts)
		}
		wantBytes(t, got, expected)
		c.want(226)
	}
	want(data, "0-40000")
	c.do("REST 200-300,0-100", 350)
	c.do("RETR f", 125)
	want(data, "100-200,300-40000")
	c.do("ERET P 1000 500 f", 125)
	want(data[1000:1500], "0-500")
	c.do("NLST", 125)
	want([]byte("f\r\n"), "0-3")
}

func TestEachStripeCountsItsOwnLinks(t *testing.T) {
	s, data := newSite(t), noise(1, 1000)
	s.write("f", data)
	c, stripes := s.loginForBlocks(), []net.Listener{listen(t, "127.0.0.1"), listen(t, "127.0.0.1")}
	c.do("OPTS RETR Parallelism=2,2,2;", 200)
	c.do("SPOR "+hostPortOf(stripes[0])+" "+hostPortOf(stripes[1]), 200)
	c.do("RETR f", 150)
	got := make([]byte, len(data))
	var came ranges.Set
	for _, l := range stripes {
		came = append(came, receiveBlocks(t, got, accept(t, l), accept(t, l))...)
	}
	c.want(226)
	wantBytes(t, got, data)
	if len(came) != 1 {
		t.Fatalf("the stripes got %v", came)
	}
}

func TestOnlyTheClientAndPeersExchangeData(t *testing.T) {
	s := newSite(t)
	s.write("f", []byte("secret"))
	s.template.Peers = []string{"127.0.0.3"}
	c, third, peer := s.login(), listen(t, "127.0.0.2"), listen(t, "127.0.0.3")
	c.do("PORT "+hostPortOf(third), 504, "--peer")
	c.do(fmt.Sprintf("EPRT |1|127.0.0.2|%d|", third.Addr().(*net.TCPAddr).Port), 504, "--peer")
	c.do("SPOR "+hostPortOf(peer)+" "+hostPortOf(third), 504, "--peer")
	c.do("PORT 127,0,0,1,3,255", 504, "below 1024")
	c.do("PORT 1", 501)
	c.do("RETR f", 425)

	read := func(conn net.Conn, want string) {
		t.Helper()
		got, err := io.ReadAll(conn)
		check.Must(t, err)
		wantBytes(t, got, []byte(want))
	}
	c.do("PORT "+hostPortOf(peer), 200)
	c.do("RETR f", 150)
	read(accept(t, peer), "secret")
	c.want(226)

	address := c.passive()
	stranger := dialFrom(t, "127.0.0.2", address)
	c.do("RETR f", 150)
	read(stranger, "")
	read(dial(t, address), "secret")
	c.want(226)

	c.do("MODE E", 200)
	address = c.passive()
	stranger, silent := dialFrom(t, "127.0.0.2", address), dial(t, address)
	sendBlock(t, stranger, []byte("evil!"), 0, 5)
	sendEnd(t, stranger)
	c.do("STOR g", 150)
	conn := dialFrom(t, "127.0.0.3", address)
	sendBlock(t, conn, []byte("good"), 0, 4)
	sendEnd(t, conn)
	c.want(226)
	c.do("QUIT", 221)
	read(silent, "")
	s.wantFile("g", []byte("good"))
}
