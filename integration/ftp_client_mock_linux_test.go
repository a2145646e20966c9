package integration

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/ftp/ftpwire"
)

// mockFTP serves a directory with PASV, MLSD and HASH, and misbehaves as it is told.
type mockFTP struct {
	*foreign
	// listing, if it returns anything, is what MLSD gives for a path, or LIST for "".
	listing func(path string) string
	// answer, if it returns anything, is the reply to a command that is then not carried out.
	answer func(verb, argument string) string
	// tamper sees what is retrieved and stored.
	tamper func(path string, data []byte) []byte
	// hangUp says, after a command has been carried out, that its reply is lost with the connection.
	hangUp func(verb string) bool
	// resolve returns the path that a command acts on.
	resolve func(verb, path string) string
	// renamesOver lets RNTO replace a file, which it does not on Windows.
	renamesOver bool
}

func startMockFTP(t *testing.T, m mockFTP) *foreign {
	m.foreign = newForeign(t)
	m.top, m.ftpRelay = "", relayFTP(t, listenLoopback(t, m.serve))
	return m.foreign
}

func (m *mockFTP) serve(control net.Conn) {
	// PASV names another address of this host, where nothing must connect.
	decoy, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		return
	}
	defer decoy.Close()
	s := &mockSession{mockFTP: m, control: control}
	s.data, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", decoy.Addr().(*net.TCPAddr).Port))
	if err != nil {
		m.serve(control)
		return
	}
	defer s.data.Close()
	fmt.Fprint(control, "220-a mock\r\n 220 is not the end\r\n220 ready\r\n")
	for lines := bufio.NewScanner(control); lines.Scan(); {
		verb, argument, _ := strings.Cut(lines.Text(), " ")
		var reply string
		if m.answer != nil {
			reply = m.answer(verb, argument)
		}
		if reply == "" {
			reply = s.obey(verb, argument)
		} else if verb == "LIST" || verb == "MLSD" || verb == "STOR" {
			if data, err := s.accept(); err == nil { // or the next transfer would take it for its own
				data.Close()
			}
		}
		if m.hangUp != nil && m.hangUp(verb) {
			return
		}
		fmt.Fprint(control, reply+"\r\n")
	}
}

type mockSession struct {
	*mockFTP
	control  net.Conn
	data     net.Listener
	renaming string
}

func mockFacts(info os.FileInfo) string {
	kind := map[bool]string{true: "dir", false: "file"}[info.IsDir()]
	return fmt.Sprintf("type=%s;size=%d;modify=%s; %s\r\n", kind, info.Size(), ftpwire.FormatTime(info.ModTime()), info.Name())
}

func (s *mockSession) obey(verb, argument string) string {
	if s.resolve != nil {
		argument = s.resolve(verb, argument)
	}
	file := filepath.Join(s.far, filepath.Clean("/"+argument))
	info, err := os.Stat(file)
	contents, _ := os.ReadFile(file)
	reply := "250 done"
	switch verb {
	case "USER", "TYPE", "OPTS":
		return "230 fine"
	case "FEAT":
		return "211-features\r\n MLST type*;size*;modify*;\r\n SIZE\r\n MDTM\r\n MFMT\r\n HASH CRC32;SHA-256*\r\n211 end"
	case "PASV":
		port := s.data.Addr().(*net.TCPAddr).Port
		return fmt.Sprintf("227 Entering Passive Mode (127,0,0,2,%d,%d)", port>>8, port&0xff)
	case "MLSD":
		entries, _ := os.ReadDir(file)
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				contents = append(contents, mockFacts(info)...)
			}
		}
		if s.listing != nil && s.listing(argument) != "" {
			contents = []byte(s.listing(argument))
		}
		return s.transfer(func(data net.Conn) { _, _ = data.Write(contents) })
	case "LIST":
		return s.transfer(func(data net.Conn) { _, _ = data.Write([]byte(s.listing(argument))) })
	case "RETR":
		return s.transfer(func(data net.Conn) { _, _ = data.Write(s.tampered(argument, contents)) })
	case "STOR":
		return s.transfer(func(data net.Conn) {
			contents, _ = io.ReadAll(data)
			_ = os.WriteFile(file, s.tampered(argument, contents), 0o644)
		})
	case "MKD":
		err = os.Mkdir(file, 0o755)
	case "DELE", "RMD":
		err = os.Remove(file)
	case "MFMT":
		stamp, name, _ := strings.Cut(argument, " ")
		modified, _ := ftpwire.ParseTime(stamp)
		err = os.Chtimes(filepath.Join(s.far, name), time.Time{}, modified)
	case "RNFR":
		s.renaming, reply = file, "350 go on"
	case "RNTO":
		if err == nil && !s.renamesOver {
			return "550 it exists"
		}
		err = os.Rename(s.renaming, file)
	case "CWD", "MLST", "SIZE", "MDTM", "HASH":
		if err != nil || info.IsDir() != (verb == "CWD") && verb != "MLST" {
			return "550 no"
		}
		reply = map[string]string{
			"CWD": reply, "MLST": "250-facts\r\n " + mockFacts(info) + "250 end",
			"SIZE": "213 " + strconv.Itoa(len(contents)), "MDTM": "213 " + ftpwire.FormatTime(info.ModTime()),
			"HASH": fmt.Sprintf("213 SHA-256 0-%d %x %s", len(contents), sha256.Sum256(contents), argument),
		}[verb]
	default:
		return "502 unknown"
	}
	if err != nil {
		return "550 no"
	}
	return reply
}

func (s *mockSession) tampered(path string, data []byte) []byte {
	if s.tamper == nil {
		return data
	}
	return s.tamper(path, data)
}

func (s *mockSession) accept() (net.Conn, error) {
	_ = s.data.(*net.TCPListener).SetDeadline(time.Now().Add(10 * time.Second))
	return s.data.Accept()
}

func (s *mockSession) transfer(use func(net.Conn)) string {
	data, err := s.accept()
	if err != nil {
		return "425 nobody came"
	}
	defer data.Close()
	fmt.Fprint(s.control, "150 here it is\r\n")
	use(data)
	return "226 done"
}

func TestFTPClientTrustsNoListing(t *testing.T) {
	t.Parallel()
	const file, dir = "type=file;size=4;modify=20200101000000; ", "type=dir;modify=20200101000000; "
	outside := tempDir(t)
	for name, hostile := range map[string]string{
		"up":          file + "../escaped",
		"parent":      file + "..",
		"dot":         file + ".",
		"absolute":    file + outside + "/escaped",
		"slash":       file + "sub/escaped",
		"NUL":         file + "a\x00b",
		"twice":       file + "good",
		"garbage":     "\x1b[2J",
		"size":        "type=file;size=-1; negative",
		"long":        file + strings.Repeat("n", 70_000),
		"through":     "type=OS.unix=slink:" + outside + "; link\r\n" + dir + "link",
		"endless":     dir + "again",
		"unique loop": "type=dir;unique=1; again",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startMockFTP(t, mockFTP{listing: func(path string) string {
				if strings.HasSuffix(path, "again") {
					return hostile + "\r\n"
				} else if strings.HasSuffix(path, "link") {
					return file + "escaped\r\n"
				}
				return map[string]string{"/bad": file + "good\r\n" + hostile + "\r\n"}[path]
			}})
			for _, name := range []string{"bad/good", "bad/link/escaped", "bad/sub/escaped", "escaped", "fine/file"} {
				write(t, filepath.Join(f.far, name), []byte("data"))
				must(t, os.Chtimes(filepath.Join(f.far, name), time.Time{}, time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)))
			}
			got := f.run("sync", f.url(""), f.near+"/copy", "--exclude", "/escaped").want(3)
			if got.Failed != 1 || strings.Contains(got.stderr, "\x1b") {
				t.Errorf("the summary is %+v\n%q", got.line, got.stderr)
			}
			tree := snapshot(t, f.near, false)
			for name := range tree {
				if strings.Contains(name, "escaped") {
					t.Errorf("it wrote %s", name)
				}
			}
			if tree["copy/fine/file"] == "" || len(snapshot(t, outside, false)) != 1 {
				t.Errorf("it wrote %q here and %q outside", tree, snapshot(t, outside, false))
			}
		})
	}
}

func TestFTPClientDeletesNothingByAFlawedListing(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{listing: func(path string) string {
		return map[string]string{"/": "type=file;size=x; kept\r\ntype=dir; sub\r\n"}[path]
	}})
	write(t, filepath.Join(f.near, "kept"), nil)
	f.run("sync", "--delete", f.url(""), f.near).want(3, "listing")
	if _, err := os.Stat(filepath.Join(f.near, "kept")); err != nil {
		t.Error(err)
	}
}

func TestFTPClientDeletesNoNameThatAServerMayHide(t *testing.T) {
	t.Parallel()
	for _, refusal := range []string{"451 not now", "501 no flags"} {
		f := startMockFTP(t, mockFTP{
			listing: func(string) string { return "-rw-r--r-- 1 u g 4 Jan 1 2020 shown\r\n" },
			answer: func(verb, argument string) string {
				return map[string]string{"FEAT ": "211 none", "LIST -a": refusal}[verb+" "+argument]
			},
		})
		write(t, filepath.Join(f.far, "shown"), []byte("data"))
		write(t, filepath.Join(f.near, ".zarray"), nil)
		write(t, filepath.Join(f.near, "extra"), nil)
		f.settle(f.far)
		f.run("sync", "--delete", f.url(""), f.near).want(3, "--exclude '.*'")
		f.run("sync", "--delete", "--include", ".zarray", "--exclude", ".*", f.url(""), f.near).want(3, "ahead of any --include")
		f.run("sync", "--delete", "--exclude", ".*", f.url(""), f.near).want(0)
		if left, _ := filepath.Glob(f.near + "/*"); !slices.Equal(left, []string{f.near + "/.zarray", f.near + "/shown"}) {
			t.Errorf("after %q the copy has %q", refusal, left)
		}
	}
}

func TestFTPClientPublishesNothingThatArrivesWrong(t *testing.T) {
	t.Parallel()
	for name, tamper := range map[string]func([]byte) []byte{
		"flipped": func(data []byte) []byte { return append([]byte{^data[0]}, data[1:]...) },
		"short":   func(data []byte) []byte { return data[:len(data)-1] },
		"long":    func(data []byte) []byte { return append(data, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			eachRemoteRoute(t, func(t *testing.T, r route) {
				var times atomic.Int32
				f := startMockFTP(t, mockFTP{tamper: func(_ string, data []byte) []byte {
					if times.Add(-1) >= 0 {
						return tamper(data)
					}
					return data
				}})
				source, dest, from, to := f.ends(r)
				write(t, filepath.Join(source, "file"), randomBytes(1, 1000))
				write(t, filepath.Join(dest, "file"), []byte("old"))
				f.settle(source)
				before := snapshot(t, dest, false)
				times.Store(1000)
				f.run("sync", from, to).want(3)
				wantSnapshot(t, snapshot(t, dest, false), before)
				times.Store(1)
				if got := f.run("sync", from, to).want(0); !got.Verified {
					t.Errorf("the summary is %+v", got.line)
				}
				wantContents(t, source, dest)
			})
		})
	}
}

func TestFTPClientSaysWhenAChecksumIsRefused(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		f := startMockFTP(t, mockFTP{answer: func(verb, _ string) string { return map[string]string{"HASH": "556 too large"}[verb] }})
		source, dest, from, to := f.ends(r)
		write(t, filepath.Join(source, "file"), []byte("data"))
		f.settle(source)
		p := start(t, f.launch("sync", from, to))
		<-p.exited
		if !p.cmd.ProcessState.Success() || !strings.Contains(p.stdout.String()+p.stderr.String(), "not verified") {
			t.Errorf("it said: %s%s", p.stdout.String(), p.stderr.String())
		}
		wantContents(t, source, dest)
	})
}

func TestFTPClientRepeatsWhatWasCutAfterItTookEffect(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"MLSD", "MKD", "STOR", "HASH", "RNTO", "DELE", "RMD"} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			var done atomic.Bool
			f := startMockFTP(t, mockFTP{hangUp: func(now string) bool { return now == verb && !done.Swap(true) }})
			write(t, filepath.Join(f.near, "dir/file"), []byte("data"))
			write(t, filepath.Join(f.far, "extra/file"), []byte("data"))
			f.settle(f.near)
			f.run("sync", "--delete", f.near, f.url("")).want(0)
			wantContents(t, f.near, f.far)
			if !done.Load() {
				t.Error("the command was never sent")
			}
		})
	}
}

func TestFTPClientKeepsTheOldVersionOfANameThatIsRefused(t *testing.T) {
	t.Parallel()
	var allowed atomic.Bool
	f := startMockFTP(t, mockFTP{answer: func(verb, name string) string {
		if verb == "RNTO" && name == "/x" && !allowed.Load() {
			return "553 no"
		}
		return ""
	}})
	write(t, filepath.Join(f.near, "x"), []byte("newer"))
	write(t, filepath.Join(f.far, "x"), []byte("old"))
	f.settle(f.near)
	f.run("sync", f.near, f.url("")).want(3, "its old version is now .haul-old-")
	f.run("sync", "--delete", f.near, f.url("")).want(3)
	left, _ := filepath.Glob(f.far + "/*")
	if len(left) != 1 {
		t.Fatalf("the server has %q", left)
	}
	if kept, err := os.ReadFile(left[0]); string(kept) != "old" {
		t.Errorf("%s holds %q, %v", left[0], kept, err)
	}
	allowed.Store(true)
	f.run("sync", f.near, f.url("")).want(0)
	wantContents(t, f.near, f.far)
}

func TestFTPClientHoldsBackARootThatChangesOnceItIsSent(t *testing.T) {
	t.Parallel()
	var root atomic.Pointer[string]
	var sent atomic.Bool
	f := startMockFTP(t, mockFTP{
		tamper: func(_ string, data []byte) []byte { sent.Store(true); return data },
		answer: func(verb, name string) string {
			if verb == "SITE" && sent.Load() && !strings.Contains(name, "/pieces") {
				_ = os.Chtimes(*root.Load(), time.Time{}, time.Unix(1e9, 0))
			} else if verb == "STOR" && strings.Contains(name, "/pieces/") {
				return "553 no"
			}
			return ""
		},
	})
	root.Store(new(f.near + "/flow.pvd"))
	writeCollection(t, f.near+"/flow.pvd", "pieces/mesh.vtu")
	write(t, f.near+"/pieces/mesh.vtu", []byte("mesh"))
	f.settle(f.near)
	f.run("sync", f.near, f.url("")).want(3)
	if _, err := os.Stat(f.far + "/flow.pvd"); err == nil || !sent.Load() {
		t.Errorf("sent %v, and the root stands: %v", sent.Load(), err == nil)
	}
}
func TestFTPClientReplacesARenamedFileWhereRenamesDoNot(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{})
	write(t, filepath.Join(f.near, "x"), []byte("newer"))
	write(t, filepath.Join(f.far, "y"), []byte("old"))
	f.settle(f.near)
	f.run("cp", f.near+"/x", f.url("y")).want(0)
	must(t, os.Rename(f.near+"/x", f.near+"/y"))
	wantContents(t, f.near, f.far)
}
