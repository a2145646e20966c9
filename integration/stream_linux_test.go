package integration

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab"
)

// upload stores data through standard input.
func upload(t testing.TB, launch launcher, data []byte, to string, flags ...string) *result {
	t.Helper()
	cmd := launch(append([]string{"cp", "--json", "-", to}, flags...)...)
	cmd.Stdin = bytes.NewReader(data)
	return start(t, cmd).wait()
}

// catted returns what `haul cat` has written, and how it has ended.
func catted(t testing.TB, launch launcher, args ...string) ([]byte, *result) {
	t.Helper()
	p := start(t, launch(append([]string{"cat"}, args...)...))
	<-p.exited
	return []byte(p.stdout.String()), &result{t: t, code: p.cmd.ProcessState.ExitCode(), stderr: p.stderr.String()}
}

func wantCat(t testing.TB, launch launcher, want []byte, args ...string) {
	t.Helper()
	got, r := catted(t, launch, args...)
	r.want(0)
	if !bytes.Equal(got, want) {
		t.Fatalf("cat wrote %d bytes, which are not the %d of the file", len(got), len(want))
	}
}

// holdsOnly reports whether a directory has one name, "file", with those contents.
func holdsOnly(dir string, want []byte) bool {
	names, _ := os.ReadDir(dir)
	got, err := os.ReadFile(filepath.Join(dir, "file"))
	return err == nil && len(names) == 1 && bytes.Equal(got, want)
}

func wantOnly(t testing.TB, dir string, want []byte) {
	t.Helper()
	if !holdsOnly(dir, want) {
		t.Fatalf("want one file of %d bytes, got %v", len(want), snapshot(t, dir, false))
	}
}

// halfUploaded starts an upload to a directory, and returns once a part of the stream is staged there.
func halfUploaded(t *testing.T, cmd *exec.Cmd, dir string, part []byte) (_ *process, rest io.WriteCloser) {
	t.Helper()
	rest, err := cmd.StdinPipe()
	must(t, err)
	p := start(t, cmd)
	_, err = rest.Write(part)
	must(t, err)
	eventually(t, "the first part is staged", func() bool {
		staged, _ := filepath.Glob(filepath.Join(dir, ".haul-*.part"))
		for _, name := range staged {
			if info, err := os.Stat(name); err == nil && info.Size() >= int64(len(part))/2 {
				return true
			}
		}
		return false
	})
	return p, rest
}

func TestStreamModes(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	l, file := push.connect(t, direct, "", dir), filepath.Join(dir, "file")
	usual := filepath.Join(tempDir(t), "usual")
	must(t, os.WriteFile(usual, nil, 0o666))
	modeOf := func(name string) os.FileMode {
		info, err := os.Stat(name)
		must(t, err)
		return info.Mode()
	}
	for _, step := range []struct {
		flags []string
		want  os.FileMode
	}{{nil, modeOf(usual)}, {[]string{"--chmod=600"}, 0o600}, {nil, 0o600}, {[]string{"--chmod=g+r"}, 0o640}} {
		upload(t, l.launch, []byte("data"), l.to+"file", step.flags...).want(0)
		if got := modeOf(file); got != step.want {
			t.Errorf("with %v the mode is %v, want %v", step.flags, got, step.want)
		}
	}
}

func TestABrokenUploadLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	old := []byte("old")
	for name, c := range map[string]struct {
		code  int
		fault func(client *process, stream io.Closer, cut *atomic.Bool) error
	}{
		"killed": {-1, func(p *process, _ io.Closer, _ *atomic.Bool) error { return p.cmd.Process.Kill() }},
		// The client finds the signal and the end of the pipe together, as it may after Ctrl-C.
		"interrupted with its producer": {130, func(p *process, stream io.Closer, _ *atomic.Bool) error {
			must(t, p.cmd.Process.Signal(syscall.SIGSTOP))
			must(t, p.cmd.Process.Signal(syscall.SIGINT))
			_ = stream.Close() // It is closed already if the client has ended before it could be stopped.
			_ = p.cmd.Process.Signal(syscall.SIGCONT)
			return nil
		}},
		"cut": {4, func(_ *process, _ io.Closer, cut *atomic.Bool) error { cut.Store(true); return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := tempDir(t)
			write(t, filepath.Join(dir, "file"), old)
			var cut atomic.Bool
			l := push.connect(t, direct, "", dir).relayed(t, func(*flow, []byte) bool { return !cut.Load() })
			p, stream := halfUploaded(t, l.launch("cp", "--json", "--retry-for=0", "-", l.to+"file"), dir, randomBytes(1, 2<<20))
			must(t, c.fault(p, stream, &cut))
			p.wait().want(c.code)
			eventually(t, "only the old file is left", func() bool { return holdsOnly(dir, old) })
		})
	}
}

// Whether the upload can begin again depends on whether an acknowledgement has reached the client.
func TestAnUploadThatLosesItsSessionStoresAllOrNothing(t *testing.T) {
	t.Parallel()
	dir, data := tempDir(t), randomBytes(1, 2<<20)
	write(t, filepath.Join(dir, "file"), []byte("old"))
	var cutNext atomic.Bool
	l := push.connect(t, direct, "", dir).relayed(t, func(f *flow, _ []byte) bool { return f.lane || !cutNext.Swap(false) })
	p, stream := halfUploaded(t, l.launch("cp", "--json", "-", l.to+"file"), dir, data)
	cutNext.Store(true)
	l.server.awaitFailedRequest()
	_ = stream.Close() // It is closed already if the client has ended.
	if r := p.wait(); r.code != 0 {
		r.want(4, "the file is")
		data = []byte("old")
	}
	eventually(t, "only one whole version is left", func() bool { return holdsOnly(dir, data) })
}

func TestTheNextUploadRemovesWhatAKilledOneHasLeft(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	p, _ := halfUploaded(t, direct("cp", "-", dir+"/file"), dir, randomBytes(1, 2<<20))
	must(t, p.cmd.Process.Kill())
	p.wait()
	upload(t, direct, []byte("new"), dir+"/file").want(0)
	wantOnly(t, dir, []byte("new"))
}

func TestAnUploadThatDoesNotFitLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	write(t, filepath.Join(dir, "file"), []byte("old"))
	limited := func(args ...string) *exec.Cmd {
		return exec.Command("sh", append([]string{"-c", `ulimit -f 4096; exec "$@"`, "sh", binary}, args...)...)
	}
	l := push.connect(t, limited, "", dir)
	upload(t, l.launch, randomBytes(1, 6<<20), l.to+"file").want(1, "the stream was not stored")
	wantOnly(t, dir, []byte("old"))
}

func TestStandardInputThatHasNoStreamIsRefused(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	write(t, filepath.Join(dir, "file"), []byte("old"))
	for redirection, want := range map[string]struct {
		code int
		text string
	}{"<&-": {2, "is closed"}, "<>/dev/ptmx": {2, "is a terminal"}, "</": {1, "could not be read"}} {
		start(t, exec.Command("sh", "-c", `exec "$@" `+redirection, "sh", binary, "cp", "-", dir+"/file")).wait().want(want.code, want.text)
		wantOnly(t, dir, []byte("old"))
	}
}

func TestADownloadCarriesOnAfterItsSessionIsLost(t *testing.T) {
	t.Parallel()
	dir, data := tempDir(t), randomBytes(1, 4<<20)
	write(t, filepath.Join(dir, "file"), data)
	// The first lane brings half of the file, and then holds the rest back until the control connection has been cut.
	var halted, cut atomic.Bool
	l := pull.connect(t, direct, dir, "").relayed(t, func(f *flow, chunk []byte) bool {
		if f.reaches(len(data)/2, chunk) && !halted.Swap(true) {
			<-t.Context().Done()
		}
		return f.lane || !halted.Load() || cut.Swap(true)
	})
	got, r := catted(t, l.launch, "--lanes=1", l.from+"file")
	r.want(0, "waiting to reconnect")
	if !bytes.Equal(got, data) {
		t.Errorf("it wrote %d bytes, which are not the %d of the file", len(got), len(data))
	}
}

func TestCatEndsQuietlyOnAClosedPipe(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	write(t, filepath.Join(dir, "file"), randomBytes(1, 100))
	l := pull.connect(t, direct, dir, "")
	reader, writer, err := os.Pipe()
	must(t, err)
	must(t, reader.Close())
	defer writer.Close()
	var stderr strings.Builder
	cmd := l.launch("cat", l.from+"file")
	cmd.Stdout, cmd.Stderr = writer, &stderr
	err = cmd.Run()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGPIPE || stderr.Len() > 0 {
		t.Errorf("it ended with %v, and said %q", err, &stderr)
	}
}

func TestStreamsCrossSSH(t *testing.T) {
	t.Parallel()
	r, dir, data := newSSHRig(t, lab.SSHDOptions{}), tempDir(t), randomBytes(1, 1<<20+1)
	upload(t, r.launch, data, farHost+dir+"/file").want(0)
	wantOnly(t, dir, data)
	wantCat(t, r.launch, append(data, data...), farHost+dir+"/file", farHost+dir+"/f*")
	if r.Logins() != 2 {
		t.Errorf("two commands logged in %d times", r.Logins())
	}
}

func TestStreamsCrossFTP(t *testing.T) {
	t.Parallel()
	eachForeign(t, "haul haul-tls vsftpd globus proftpd pure-ftpd", func(t *testing.T, f *foreign) {
		for _, data := range [][]byte{nil, randomBytes(1, 1<<20+1)} {
			if r := upload(t, f.launch, data, f.url("file")).want(0); r.Verified != f.hasChecksum || r.Bytes != int64(len(data)) {
				t.Errorf("the summary is %+v", r.line)
			}
			wantOnly(t, f.far, data)
			wantCat(t, f.launch, data, f.url("file"))
		}
	})
}

// A server cuts a transfer that pauses for long.
func TestAnUploadToFTPCarriesOnAfterACut(t *testing.T) {
	t.Parallel()
	eachForeign(t, "haul vsftpd", func(t *testing.T, f *foreign) {
		data := randomBytes(1, 4<<20)
		p, rest := halfUploaded(t, f.launch("cp", "--json", "-", f.url("file")), f.far, data[:2<<20])
		f.cutAll(0)
		_, err := rest.Write(data[2<<20:])
		must(t, err)
		must(t, rest.Close())
		p.wait().want(0)
		wantOnly(t, f.far, data)
	})
}

func TestADownloadFromFTPJoinsNoTwoVersionsAfterACut(t *testing.T) {
	t.Parallel()
	// The file is more than the client and the sockets hold, so the server is still sending when it is cut.
	f, old := foreignHaul(t), bytes.Repeat([]byte{1}, 48<<20)
	file := filepath.Join(f.far, "file")
	write(t, file, old)
	f.settle(f.far)
	cmd := f.launch("cat", f.url("file"))
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = output.Read(make([]byte, 1))
	must(t, err)
	write(t, file+".new", make([]byte, len(old)))
	must(t, os.Rename(file+".new", file))
	f.cutAll(0)
	rest, err := io.ReadAll(output)
	must(t, err)
	if err := cmd.Wait(); err == nil || !bytes.HasPrefix(old, rest) {
		t.Errorf("it wrote %d bytes, %d of them of the new version, and ended with %v", len(rest), bytes.Count(rest, []byte{0}), err)
	}
}

func TestTheReleaseServesADownloadAndRefusesAnUpload(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	// The release names zeros and holes instead of sending them. The file is longer than one window.
	data := append(append(randomBytes(1, 1<<20), make([]byte, 20<<20)...), "end"...)
	file := filepath.Join(dir, "file")
	write(t, file, data[:2<<20])
	sparse, err := os.OpenFile(file, os.O_WRONLY, 0)
	must(t, err)
	_, err = sparse.WriteAt([]byte("end"), 21<<20)
	must(t, err)
	must(t, sparse.Close())
	s := serve(t, released(t), dir)
	wantCat(t, s.client(direct), data, s.url("file"))
	upload(t, s.client(direct), []byte("new"), s.url("file")).want(2, "too old to take a stream")
	wantOnly(t, dir, data)
}
