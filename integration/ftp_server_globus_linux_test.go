package integration

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"haul/internal/ftp/ftpwire"
	"haul/internal/lab"
)

func serveGridFTP(t *testing.T, flags ...string) *ftpSite {
	lab.NeedProgram(t, "globus-url-copy")
	t.Parallel()
	return serveFTP(t, tempDir(t), false, flags...)
}

func (s *ftpSite) urlCopy(flags, from, to string) {
	s.t.Helper()
	s.must(exec.Command("globus-url-copy", append(strings.Fields(flags), from, to)...))
}

func (s *ftpSite) fileURL(name string) string { return "file://" + s.local + "/" + name }

func TestGridFTPServerMovesTrees(t *testing.T) {
	s := serveGridFTP(t)
	for _, flags := range []string{"", "-p 4", "-fast", "-fast -p 3 -cc 2", "-p 2 -tcp-bs 1M"} {
		name := "by" + strings.ReplaceAll(flags, " ", "")
		s.urlCopy("-r -cd "+flags, s.fileURL("tree/"), s.ftpURL(name+"/up/"))
		wantContents(t, s.here("tree"), s.there(name+"/up"))
		s.urlCopy("-r -cd "+flags, s.ftpURL(name+"/up/"), s.fileURL(name+"/"))
		wantContents(t, s.here("tree"), s.here(name))
	}
}

// Against any server, globus-url-copy fails when it asks for a source directory's checksum. So these have files.
func TestGridFTPServerChecksums(t *testing.T) {
	s := serveGridFTP(t)
	for _, algorithm := range []string{"MD5", "SHA1", "SHA256", "SHA512"} {
		s.urlCopy("-p 2 -verify-checksum -checksum-alg "+algorithm, s.fileURL("tree/big"), s.ftpURL(algorithm))
		s.urlCopy("-verify-checksum -checksum-alg "+algorithm, s.ftpURL(algorithm), s.fileURL(algorithm))
		s.wantFile(s.here(algorithm), ftpSample)
	}
}

func TestGridFTPServerSyncs(t *testing.T) {
	s := serveGridFTP(t)
	s.urlCopy("-r -cd -sync", s.fileURL("tree/"), s.ftpURL("tree/"))
	wantContents(t, s.here("tree"), s.there("tree"))

	// Only a checksum shows this change.
	changed := slices.Concat([]byte("changed"), ftpSample[len("changed"):])
	write(t, s.there("tree/big"), changed)
	must(t, os.Remove(s.there("tree/sub/line ends")))
	s.urlCopy("-r -cd -sync -fast", s.fileURL("tree/"), s.ftpURL("tree/"))
	s.wantFile(s.there("tree/big"), changed)
	s.wantFile(s.there("tree/sub/line ends"), []byte("a\r\nb\n"))
	// Against any server, globus-url-copy forgets its password at the second file of this level.
	s.urlCopy("-sync -sync-level 3", s.fileURL("tree/big"), s.ftpURL("tree/big"))
	wantContents(t, s.here("tree"), s.there("tree"))
}

func TestGridFTPServerMovesParts(t *testing.T) {
	s := serveGridFTP(t)
	const start, end = 1000, 701_000
	old := randomBytes(44, 1<<20)
	for _, flags := range []string{"", "-p 4"} {
		write(t, s.there("f"), old)
		s.urlCopy(flags+" -off 1000 -len 700000", s.fileURL("tree/big"), s.ftpURL("f"))
		s.wantFile(s.there("f"), slices.Concat(old[:start], ftpSample[start:end], old[end:]))
		s.urlCopy(flags+" -off 1000 -len 700000", s.ftpURL("f"), s.fileURL("part"))
		s.wantFile(s.here("part"), append(make([]byte, start), ftpSample[start:end]...))
		must(t, os.Remove(s.here("part")))
	}
}

// The failure comes last, as globus-url-copy may go on before its own data channel has closed.
func TestGridFTPServerNamesAFileThatFails(t *testing.T) {
	s := serveGridFTP(t)
	write(t, s.there("directory/in the way"), []byte("kept"))
	var up, down string
	for _, name := range []string{"before", "directory"} {
		up += s.fileURL("tree/big") + " " + s.ftpURL(name) + "\n"
		down += s.ftpURL(name) + " " + s.fileURL(name) + "\n"
	}
	for _, list := range []string{up, down} {
		write(t, s.here("list"), []byte(list))
		p := s.begin(exec.Command("globus-url-copy", "-f", "list"))
		<-p.exited
		if p.cmd.ProcessState.Success() {
			t.Fatalf("it succeeded with:\n%s", list)
		}
		s.wantText(p.stderr.String(), "550 /directory: ")
	}
	s.wantFile(s.here("before"), ftpSample)
	s.wantFile(s.there("directory/in the way"), []byte("kept"))
}

func TestGridFTPThirdParty(t *testing.T) {
	s, dir := serveGridFTP(t, "--peer", "127.0.0.1"), tempDir(t)
	globus := lab.StartGlobus(t, dir)
	writeFTPSample(t, dir)
	must(t, os.Rename(dir+"/tree/sub/deep/größe", dir+"/tree/sub/deep/size")) // Globus lists only ASCII
	for _, flags := range []string{"", "-p 4 -pp", "-fast -cc 2", "-stripe -p 2"} {
		name := "by" + strings.ReplaceAll(flags, " ", "")
		s.urlCopy("-r -cd "+flags, globus.URL(dir+"/tree/"), s.ftpURL(name+"/"))
		wantContents(t, dir+"/tree", s.there(name))
		s.urlCopy("-r -cd "+flags, s.ftpURL(name+"/"), globus.URL(dir+"/"+name+"/"))
		wantContents(t, dir+"/tree", dir+"/"+name)
	}
	// globus-url-copy cannot take this checksum itself.
	s.urlCopy("-fast -verify-checksum -checksum-alg ADLER32", globus.URL(dir+"/tree/big"), s.ftpURL("verified"))
	s.wantFile(s.there("verified"), ftpSample)
}

func TestGridFTPThirdPartyRestarts(t *testing.T) {
	for _, direction := range []string{"to haul", "from haul"} {
		t.Run(direction, func(t *testing.T) {
			s, dir := serveGridFTP(t, "--peer", "127.0.0.1"), tempDir(t)
			globus := lab.StartGlobus(t, dir)
			writeFTPSample(t, dir)
			writeFTPSample(t, s.dir)
			from, to, path := s.ftpURL("tree/big"), globus.URL(dir+"/copy"), dir+"/copy"
			address, afterCut := globus.Address, globus.Address
			if direction == "to haul" { // where another process takes the restart
				from, to, path = globus.URL(dir+"/tree/big"), s.ftpURL("copy"), s.there("copy")
				address, afterCut = s.address, serve(t, direct, s.dir, "--allow-clear-ftp", "--token-file", s.tokenFile).address
			}
			cutter := startGridCutter(t, address, afterCut, 2<<20)
			s.urlCopy("-fast -rst -rst-retries 3 -rst-interval 1", from, strings.Replace(to, address, cutter.address, 1))
			s.wantFile(path, ftpSample)
			if again := cutter.afterCut.Load(); again == 0 || again > int64(len(ftpSample))-1<<20 {
				t.Fatalf("%d of %d bytes were sent after the cut", again, len(ftpSample))
			}
		})
	}
}

// gridCutter stands before a receiving server. It lets some bytes through the first
// data connection, and breaks that once the server has sent a range marker.
type gridCutter struct {
	t        *testing.T
	address  string
	allowed  atomic.Int64
	marked   chan struct{}
	afterCut atomic.Int64
}

func startGridCutter(t *testing.T, first, afterCut string, allowed int64) *gridCutter {
	c := &gridCutter{t: t, marked: make(chan struct{})}
	c.allowed.Store(allowed)
	mark := sync.OnceFunc(func() { close(c.marked) })
	t.Cleanup(mark)
	server := func() string {
		if c.allowed.Load() > 0 {
			return first
		}
		return afterCut
	}
	c.address = c.relay(server, func(client, server net.Conn) {
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		for replies := bufio.NewScanner(server); replies.Scan(); {
			line := replies.Text()
			if passive, err := ftpwire.FindHostPort(line); err == nil && strings.HasPrefix(line, "227 ") {
				line = "227 (" + ftpwire.FormatHostPort(c.relay(passive.String, c.relayData).AddrPort()) + ")"
			}
			_, _ = io.WriteString(client, line+"\r\n")
			if strings.HasPrefix(line, "111 ") {
				mark()
			}
		}
	}).String()
	return c
}

func (c *gridCutter) relayData(sender, server net.Conn) {
	if allowed := c.allowed.Swap(0); allowed > 0 {
		_, _ = io.CopyN(server, sender, allowed)
		<-c.marked
		return
	}
	for buffer := make([]byte, 64<<10); ; {
		n, err := sender.Read(buffer)
		c.afterCut.Add(int64(n))
		_, _ = server.Write(buffer[:n])
		if err != nil {
			return
		}
	}
}

// relay listens until the test ends, and closes both connections when pass returns.
func (c *gridCutter) relay(to func() string, pass func(accepted, dialled net.Conn)) *net.TCPAddr {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Error(err)
		return &net.TCPAddr{IP: net.IPv4zero}
	}
	c.t.Cleanup(func() { l.Close() })
	go func() {
		for accepted, err := l.Accept(); err == nil; accepted, err = l.Accept() {
			go func() {
				defer accepted.Close()
				if dialled, err := net.Dial("tcp", to()); err == nil {
					defer dialled.Close()
					pass(accepted, dialled)
				}
			}()
		}
	}()
	return l.Addr().(*net.TCPAddr)
}
