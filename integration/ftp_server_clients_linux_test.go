package integration

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

// ftpSite is a haul server as foreign clients reach it.
type ftpSite struct {
	*server
	t        *testing.T
	password string
	secure   bool
	// local is the clients' directory. It has a sample in "tree".
	local string
}

// ftpSample is the largest file of the sample, at "tree/big".
var ftpSample = randomBytes(41, 3<<20+17)

func serveFTP(t *testing.T, dir string, secure bool, flags ...string) *ftpSite {
	t.Helper()
	if !secure {
		flags = append(flags, "--allow-clear-ftp")
	}
	s := &ftpSite{server: serve(t, direct, dir, flags...), t: t, secure: secure, local: tempDir(t)}
	s.password = strings.TrimSpace(s.must(direct("token", "ftp", "--token-file", s.tokenFile)))
	writeFTPSample(t, s.local)
	return s
}

func writeFTPSample(t *testing.T, dir string) {
	for name, data := range map[string][]byte{"big": ftpSample, "empty": nil, "sub/line ends": []byte("a\r\nb\n"), "sub/deep/größe": []byte("ü")} {
		path := filepath.Join(dir, "tree", name)
		write(t, path, data)
		must(t, os.Chtimes(path, time.Time{}, time.Date(2020, 1, 2, 3, 4, 0, 0, time.UTC)))
	}
}

// eachFTP runs a test over FTP and FTPS, in parallel.
func eachFTP(t *testing.T, program string, test func(t *testing.T, s *ftpSite), flags ...string) {
	lab.NeedProgram(t, program)
	t.Parallel()
	for name, secure := range map[string]bool{"ftp": false, "ftps": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, serveFTP(t, tempDir(t), secure, flags...))
		})
	}
}

// begin starts a client, away from the user's own settings and proxies.
func (s *ftpSite) begin(cmd *exec.Cmd) *process {
	cmd.Dir = s.local
	cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"), "HOME="+s.local, "LC_ALL=C.UTF-8", "GLOBUS_HOSTNAME=127.0.0.1")
	return start(s.t, cmd)
}

// must runs a client that has to succeed, and returns its output.
func (s *ftpSite) must(cmd *exec.Cmd) string {
	s.t.Helper()
	p := s.begin(cmd)
	<-p.exited
	if !cmd.ProcessState.Success() {
		log := s.stderr.String()
		s.t.Fatalf("%v: %v\n%s%s\nThe server said:\n%s", cmd.Args, cmd.ProcessState, p.stdout.String(), p.stderr.String(), log[max(len(log)-1000, 0):])
	}
	return p.stdout.String()
}

func (s *ftpSite) ftpURL(path string) string {
	return "ftp://haul:" + s.password + "@" + s.address + "/" + path
}

func (s *ftpSite) here(name string) string  { return filepath.Join(s.local, name) }
func (s *ftpSite) there(name string) string { return filepath.Join(s.dir, name) }

func (s *ftpSite) wantFile(path string, want []byte) {
	s.t.Helper()
	got, err := os.ReadFile(path)
	must(s.t, err)
	if sha256.Sum256(got) != sha256.Sum256(want) {
		s.t.Fatalf("%s has %d bytes, which are not the %d that it should have", path, len(got), len(want))
	}
}

func (s *ftpSite) wantText(got string, words ...string) {
	s.t.Helper()
	for _, word := range words {
		if !strings.Contains(got, word) {
			s.t.Fatalf("%q is missing from:\n%s", word, got)
		}
	}
}

// wantResumed leaves a first part that is not the sample's, which only a true resume keeps.
func (s *ftpSite) wantResumed(path string, resume func()) {
	s.t.Helper()
	first := randomBytes(42, 1_000_003)
	write(s.t, path, first)
	resume()
	s.wantFile(path, append(first, ftpSample[len(first):]...))
}

func (s *ftpSite) curl(args ...string) *exec.Cmd {
	if s.secure {
		args = append(args, "--ssl-reqd", "--insecure")
	}
	return exec.Command("curl", append(args, "--silent", "--show-error")...)
}

func TestFTPServerWithCurl(t *testing.T) {
	eachFTP(t, "curl", func(t *testing.T, s *ftpSite) {
		modes := [][]string{{"--epsv"}, {"--disable-epsv"}}
		if !s.secure { // curl 7.87 and 7.88 forget TLS in active mode; the other clients cover that
			modes = append(modes, []string{"--ftp-port", "-"}, []string{"--ftp-port", "-", "--disable-eprt"})
		}
		for i, mode := range modes {
			for name, data := range map[string][]byte{"big": ftpSample, "empty": nil} {
				url := s.ftpURL(fmt.Sprint("new/", i, "/", name))
				s.must(s.curl(append(mode, "--ftp-create-dirs", "-T", "tree/"+name, url, url, "-o", "uploaded", "-o", "got")...))
				s.wantFile(s.there(fmt.Sprint("new/", i, "/", name)), data)
				s.wantFile(s.here("got"), data)
			}
		}
		s.wantText(s.must(s.curl(s.ftpURL("new/0/"))), fmt.Sprint(len(ftpSample)), " big", " empty")
		if got := s.must(s.curl("--range", "100-199", s.ftpURL("new/0/big"))); got != string(ftpSample[100:200]) {
			t.Fatalf("the range is %q", got)
		}
		s.wantResumed(s.here("part"), func() { s.must(s.curl("-C", "-", "-o", "part", s.ftpURL("new/0/big"))) })
		s.wantResumed(s.there("part"), func() { s.must(s.curl("-C", "-", "-T", "tree/big", s.ftpURL("part"))) })
	})
}

// killUpload kills curl once the server has staged a part of the sample.
func (s *ftpSite) killUpload(name string) {
	s.t.Helper()
	cmd := s.curl("-T", "-", s.ftpURL(name))
	input, err := cmd.StdinPipe()
	must(s.t, err)
	p := s.begin(cmd)
	_, err = input.Write(ftpSample[:1<<20])
	must(s.t, err)
	var staged []string
	eventually(s.t, "a part is staged", func() bool {
		staged, _ = filepath.Glob(s.there(".haul-*.part"))
		info, err := os.Stat(strings.Join(staged, ""))
		return err == nil && info.Size() > 0
	})
	must(s.t, cmd.Process.Kill())
	<-p.exited
	eventually(s.t, "the server has let go of it", func() bool {
		_, err := os.Stat(staged[0])
		return err != nil
	})
}

// Only TLS tells a cut for certain.
func TestFTPServerAfterAKilledUpload(t *testing.T) {
	lab.NeedProgram(t, "curl")
	lab.NeedProgram(t, "lftp")
	t.Parallel()
	s := serveFTP(t, tempDir(t), true)
	for client, resume := range map[string]func(name string){
		"curl": func(name string) { s.must(s.curl("-C", "-", "-T", "tree/big", s.ftpURL(name))) },
		"lftp": func(name string) { s.lftp("put -c tree/big -o " + name) },
	} {
		s.killUpload(client)
		part, err := os.ReadFile(s.there(client))
		must(t, err)
		s.wantFile(s.there(client), ftpSample[:len(part)])
		resume(client)
		s.wantFile(s.there(client), ftpSample)

		for _, size := range []int{1000, len(ftpSample)} {
			old := randomBytes(43, size)
			write(t, s.there(client), old)
			s.killUpload(client)
			s.must(s.curl("-o", "got", s.ftpURL(client)))
			s.wantFile(s.here("got"), old)
			resume(client)
			s.wantFile(s.there(client), ftpSample)
		}
	}
	if left, _ := filepath.Glob(s.there(".haul-*")); len(left) > 0 {
		t.Fatalf("%q are left", left)
	}
}

func TestFTPServerWithWget(t *testing.T) {
	eachFTP(t, "wget", func(t *testing.T, s *ftpSite) {
		wget := func(path string, args ...string) string {
			url := s.ftpURL(path)
			if s.secure {
				url = "ftps" + strings.TrimPrefix(url, "ftp")
			}
			return s.must(exec.Command("wget", append(args, "--no-verbose", "--tries=1", "--no-check-certificate", url)...))
		}
		writeFTPSample(t, s.dir)
		s.wantText(wget("tree/", "-O", "-"), "big", "sub/")
		wget("tree/", "--recursive", "--no-host-directories", "-P", "got")
		wantContents(t, s.there("tree"), s.here("got/tree"))
		s.wantResumed(s.here("big"), func() { wget("tree/big", "--continue", "--no-passive-ftp") })
	})
}

func (s *ftpSite) lftp(commands string) string {
	s.t.Helper()
	return s.must(exec.Command("lftp", "-c", fmt.Sprintf("set cmd:fail-exit yes; set net:max-retries 1; set ssl:verify-certificate no;"+
		"set ftp:ssl-allow %t; set ftp:ssl-force %[1]t; open %s; %s", s.secure, s.ftpURL(""), commands)))
}

func TestFTPServerWithLftp(t *testing.T) {
	eachFTP(t, "lftp", func(t *testing.T, s *ftpSite) {
		must(t, os.Chmod(s.here("tree/big"), 0o750))
		s.lftp("mirror --reverse --parallel=3 tree tree; mirror --parallel=3 tree got")
		wantContents(t, s.here("tree"), s.there("tree"))
		wantContents(t, s.here("tree"), s.here("got"))
		for _, path := range []string{s.there("tree/big"), s.here("got/big")} {
			if info, err := os.Stat(path); err != nil || info.Mode() != 0o750 || info.ModTime().Year() != 2020 {
				t.Fatalf("%s has lost its mode or time: %+v, %v", path, info, err)
			}
		}
		s.wantText(s.lftp("ls tree; cls -l tree/sub"), "big", "line ends")
		// All parts but the last end in ABOR.
		s.lftp("set pget:min-chunk-size 100000; pget -n 4 tree/big -o parts; set ftp:passive-mode no; get tree/big -o active")
		s.wantFile(s.here("parts"), ftpSample)
		s.wantFile(s.here("active"), ftpSample)
		s.wantResumed(s.here("part"), func() { s.lftp("get -c tree/big -o part") })
		s.wantResumed(s.there("part"), func() { s.lftp("put -c tree/big -o part") })
		s.lftp("mv part tree/sub/moved; rm -r tree")
		wantContents(t, tempDir(t), s.dir)
	})
}

func (s *ftpSite) ftplib(step string) string {
	s.t.Helper()
	script, err := filepath.Abs("testdata/ftp_server_client.py")
	must(s.t, err)
	host, port, _ := net.SplitHostPort(s.address)
	return s.must(exec.Command("python3", script, host, port, s.password, fmt.Sprint(s.secure), step))
}

func TestFTPServerWithFtplib(t *testing.T) {
	eachFTP(t, "python3", func(t *testing.T, s *ftpSite) {
		s.ftplib("mirror")
		wantContents(t, s.here("tree"), s.there("tree"))
		wantContents(t, s.here("tree"), s.here("got"))
		s.wantText(s.ftplib("listing"), "tree/sub/line ends\n", " deep\n")
		s.wantResumed(s.here("part"), func() { s.ftplib("resume_download") })
		s.wantResumed(s.there("part"), func() { s.ftplib("resume_upload") })
		s.wantText(s.ftplib("abort"), "426 ", "226 ")
		s.wantFile(s.there("tree/big"), ftpSample)
	})
}

func TestFTPServerWithAnFtplibThatDoesNotResume(t *testing.T) {
	lab.NeedProgram(t, "python3")
	t.Parallel()
	strict := serveFTP(t, tempDir(t), true)
	strict.wantText(strict.ftplib("upload_unresumed"), "425 ", "--allow-unresumed-ftps")
	wantContents(t, tempDir(t), strict.dir)
	lenient := serveFTP(t, tempDir(t), true, "--allow-unresumed-ftps")
	lenient.wantText(lenient.ftplib("upload_unresumed"), "226 ")
	lenient.wantFile(lenient.there("big"), ftpSample)
}

func TestFTPServerWithRclone(t *testing.T) {
	eachFTP(t, "rclone", func(t *testing.T, s *ftpSite) {
		host, port, _ := net.SplitHostPort(s.address)
		password := strings.TrimSpace(s.must(exec.Command("rclone", "obscure", "--", s.password)))
		rclone := func(args ...string) string {
			return s.must(exec.Command("rclone", append(args, "--retries=1", "--low-level-retries=1", "--ftp-host="+host, "--ftp-port="+port,
				"--ftp-user=haul", "--ftp-pass="+password, fmt.Sprint("--ftp-explicit-tls=", s.secure), "--ftp-no-check-certificate")...))
		}
		write(t, s.there("tree/big"), []byte("old"))
		write(t, s.there("tree/gone/extra"), nil)
		rclone("sync", "tree", ":ftp:tree")
		wantContents(t, s.here("tree"), s.there("tree"))
		s.wantText(rclone("lsl", ":ftp:tree"), "2020-01-02 ", "sub/deep/größe")
		rclone("sync", ":ftp:tree", "got")
		wantContents(t, s.here("tree"), s.here("got"))
		if got := rclone("cat", "--offset=1000", "--count=50", ":ftp:tree/big"); got != string(ftpSample[1000:1050]) {
			t.Fatalf("the range is %q", got)
		}
	}, "--allow-unresumed-ftps") // Its logins share one session cache, and so resume each other's sessions.
}
