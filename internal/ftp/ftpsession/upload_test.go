package ftpsession

import (
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"haul/internal/lab/check"
)

func TestUploadAndDownload(t *testing.T) {
	s := newSite(t)
	c := s.login()
	for _, size := range []int{0, 1, 256 << 10, 5<<20 + 1} {
		data := noise(1, size)
		c.put(data, "STOR f")
		s.wantFile("f", data)
		wantBytes(t, c.get("RETR f"), data)
		wantBytes(t, c.get(fmt.Sprint("REST ", size/2), "RETR f"), data[size/2:])
		wantBytes(t, c.get(fmt.Sprintf("ERET P %d %d f", size/4, size/2)), data[size/4:][:size/2])
	}
	s.wantNames("f")
	c.do("REST 99999999", 350)
	c.refused("RETR f", 554, "only 5242881 bytes")
}

func TestRestartWritesAtItsOffset(t *testing.T) {
	s := newSite(t)
	s.write("f", []byte("0123456789"))
	c := s.login()
	c.put([]byte("ab"), "REST 4", "STOR f")
	s.wantFile("f", []byte("0123ab6789"))
	for _, name := range []string{"f", "missing"} {
		c.do("REST 11", 350)
		c.refused("STOR "+name, 554, "first 11 bytes")
	}
	s.wantNames("f")
	c.put([]byte("new"), "STOR f") // a refused restart does not linger
	s.wantFile("f", []byte("new"))
}

func TestAppendKeepsWhatIsThere(t *testing.T) {
	s := newSite(t)
	c := s.login()
	c.put([]byte("one "), "APPE f")
	c.put([]byte("two"), "APPE f")
	s.wantFile("f", []byte("one two"))
}

func TestAppendAfterRotatingAFile(t *testing.T) {
	s := newSite(t)
	s.write("log", []byte("one"))
	c := s.login()
	c.do("SIZE log", 213)
	c.do("RNFR log", 350)
	c.do("RNTO log.1", 250)
	c.put([]byte("two"), "APPE log")
	c.do("SIZE log", 213)
	c.do("DELE log", 250)
	c.put([]byte("three"), "APPE log")
	s.wantFile("log", []byte("three"))
}

func TestAppendsDoNotRace(t *testing.T) {
	s := newSite(t)
	s.write("f", []byte("one "))
	first, second := s.login(), s.login()
	conn := first.begin("APPE f")
	second.refused("APPE f", 450, "another upload")
	second.do("SIZE f", 213, "4")
	send(t, conn, []byte("two"))
	conn.Close()
	first.want(226)
	second.refused("APPE f", 450, "7 bytes now")
	s.wantFile("f", []byte("one two"))
}

func TestFailedUploadSparesTheOldFile(t *testing.T) {
	old, part := noise(1, 1000), noise(2, 300_000)
	for name, fail := range map[string]func(*site, *client){
		"no channel":    func(_ *site, c *client) { c.do("STOR f", 425) },
		"no connection": func(_ *site, c *client) { c.refused("STOR f", 150); c.do("ABOR", 426); c.want(226) },
		"reset":         func(s *site, c *client) { s.cut(c, part, "STOR f") },
		"short of ALLO": func(s *site, c *client) {
			conn := c.begin("ALLO 300001", "STOR f")
			send(s.t, conn, part)
			conn.Close()
			c.want(451, "1 of 300001 bytes are missing")
		},
		"killed client": func(s *site, c *client) {
			conn := c.begin("STOR f")
			send(s.t, conn, part)
			conn.Close()
			s.awaitMoved(len(part))
		},
		"closed, then aborted": func(s *site, c *client) {
			conn := c.begin("STOR f")
			send(s.t, conn, part)
			conn.Close()
			s.awaitMoved(len(part))
			c.do("ABOR", 426)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.template.timing.abortWait, s.template.timing.longAbortWait = hangLimit, hangLimit
			s.write("f", old)
			c := s.login()
			fail(s, c)
			c.leave()
			s.wantFile("f", old)
			wantBytes(t, s.login().get("NLST"), []byte("f\r\n"))
		})
	}
}

func TestCutNewFileResumesFromItsSize(t *testing.T) {
	s, data := newSite(t), noise(1, 900_000)
	s.cut(s.login(), data[:300_000], "STOR f")
	c := s.login()
	c.do("SIZE f", 213, "300000")
	s.cut(c, data[300_000:500_000], "APPE f")
	c.do("SIZE f", 213, "500000")
	c.put(data[500_000:], "REST 500000", "STOR f")
	s.wantFile("f", data)
	s.wantNames("f")
}

func TestCutNewFileYieldsToAWholeOne(t *testing.T) {
	s := newSite(t)
	slow := s.login()
	conn := slow.begin("STOR f")
	send(t, conn, []byte("part"))
	s.awaitMoved(4)
	s.login().put([]byte("whole"), "STOR f")
	reset(conn)
	slow.want(426)
	s.wantFile("f", []byte("whole"))
	s.wantNames("f")
}

func TestResumeNeverMixesTwoVersions(t *testing.T) {
	s, old, data := newSite(t), noise(1, 400_000), noise(2, 900_000)
	s.write("f", old)
	check.Must(t, os.Chmod(s.path("f"), 0o640))
	s.cut(s.login(), data[:300_000], "STOR f")

	c := s.login()
	c.do("SIZE f", 551, "unfinished")
	c.do("MLST f", 250, "size=400000;")
	wantBytes(t, c.get("RETR f"), old)
	c.refused("APPE f", 554, "mix")
	c.do("REST 400000", 350)
	c.refused("STOR f", 554, "byte 300000")
	s.wantFile("f", old)

	c.put(data[200_000:], "REST 200000", "STOR f")
	s.wantFile("f", data)
	s.wantNames("f")
	c.do("SIZE f", 213, "900000")
	if info, err := os.Stat(s.path("f")); err != nil || info.Mode() != 0o640 {
		t.Fatalf("the file has become %v, %v", info.Mode(), err)
	}
}

func TestWhatACutLeavesGoesWithTheNextChange(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*client)
		left   []string
	}{
		"upload": {func(c *client) { c.put(nil, "STOR f") }, []string{"f"}},
		"delete": {func(c *client) { c.do("DELE f", 250) }, nil},
		"rename": {func(c *client) { c.do("RNFR f", 350); c.do("RNTO g", 250) }, []string{"g"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("f", []byte("old"))
			s.cut(s.login(), []byte("part"), "STOR f")
			c.change(s.login())
			s.wantNames(c.left...)
		})
	}
}

func TestUploadDropsSetuid(t *testing.T) {
	for _, verb := range []string{"STOR", "APPE"} {
		s := newSite(t)
		s.write("f", nil)
		check.Must(t, os.Chmod(s.path("f"), 0o755|os.ModeSetuid|os.ModeSetgid))
		s.login().put([]byte("code"), verb+" f")
		if info, err := os.Stat(s.path("f")); err != nil || info.Mode() != 0o755 {
			t.Fatalf("after %s the mode is %v, %v", verb, info.Mode(), err)
		}
	}
}

func TestTextTypeConvertsLineEnds(t *testing.T) {
	s := newSite(t)
	c := s.login()
	sent := slices.Repeat([]byte("a\r\nb\r\r\nc\r"), 40_000)
	c.put(sent, "TYPE A", "STOR f")
	s.wantFile("f", slices.Repeat([]byte("a\nb\r\nc\r"), 40_000))
	wantBytes(t, c.get("RETR f"), sent)
	c.do("REST 1", 350)
	c.refused("RETR f", 504, "TYPE I")
}

func TestStalledTransfersEnd(t *testing.T) {
	s := newSite(t)
	s.template.timing.stall = 200 * time.Millisecond
	s.write("f", []byte("old"))
	c := s.login()
	c.refused("STOR f", 150)
	c.want(425, "No data connection")
	c.begin("STOR f")
	if code, text := c.next(); code != 426 && code != 425 { // a loaded host may not even have accepted it
		t.Fatalf("got %d %s", code, text)
	}
	s.wantFile("f", []byte("old"))
}

func TestAStreamThatWouldShortenAFileIsDoubtedLonger(t *testing.T) {
	s := newSite(t)
	s.template.timing.longAbortWait = hangLimit
	s.write("f", []byte("old"))
	c := s.login()
	c.put([]byte("longer"), "STOR f")
	conn := c.begin("STOR f")
	send(t, conn, []byte("cut"))
	check.Must(t, conn.CloseWrite())
	_, _ = io.ReadAll(conn) // The server has seen the end once it has closed its side.
	c.do("ABOR", 426)
	s.wantFile("f", []byte("longer"))
}
