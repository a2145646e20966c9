package integration

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"haul/internal/lab"
)

// behind puts the near directory behind a haul server.
func (f *foreign) behind(launch launcher) {
	s := serve(f.t, launch, f.near)
	f.nearURL, f.flags = s.url(""), append(f.flags, "--token-file", s.tokenFile)
}

func TestFTPClientWorksOppositeAHaulServer(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "haul globus vsftpd", func(t *testing.T, f *foreign, r route) {
		f.behind(direct)
		source, dest, from, to := f.ends(r)
		files := foreignTree(t, source, 17<<20) + 4
		must(t, os.Link(source+"/plain", source+"/second name"))
		writeCollection(t, source+"/flow.pvd", "pieces/mesh.vtu")
		write(t, source+"/pieces/mesh.vtu", []byte("mesh"))
		write(t, source+"/holes", nil)
		must(t, os.Truncate(source+"/holes", 3<<20))
		f.settle(source)
		first := f.run("sync", from, to, "--compress").want(0)
		wantContents(t, source, dest)
		if first.Files != files || first.Verified != f.hasChecksum || first.Durable != (r == pull) || first.Transport != "tcp" {
			t.Errorf("the summary of %d files is %+v", files, first.line)
		}
		if again := f.run("sync", from, to).want(0); again.Skipped != files {
			t.Errorf("a rerun: %+v", again.line)
		}

		info, err := os.Stat(dest + "/holes")
		must(t, err)
		write(t, dest+"/holes", append(make([]byte, 3<<20-1), 1))
		must(t, os.Chtimes(dest+"/holes", info.ModTime(), info.ModTime()))
		retrieveLarge := "RETR " + f.top + "/large"
		downloads := f.count(retrieveLarge)
		if differs := f.run("verify", from, to).want(7); differs.Differing != 1 {
			t.Errorf("a verification of one wrong byte: %+v", differs.line)
		}
		if read := f.count(retrieveLarge) > downloads; read == f.hasChecksum {
			t.Errorf("the server has checksums: %v, and files were read: %v", f.hasChecksum, read)
		}
	})
}

func TestFTPClientCarriesOnOppositeAHaulServer(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "haul vsftpd", func(t *testing.T, f *foreign, r route) {
		f.behind(direct)
		source, dest, from, to := f.ends(r)
		p := f.beginSlowly(r)
		logins, _ := f.tally()
		f.cutAll(0)
		eventually(t, "the client logs in again", func() bool {
			now, _ := f.tally()
			return now > logins
		})
		must(t, p.cmd.Process.Signal(syscall.SIGINT))
		<-p.exited
		if rerun := f.run("sync", from, to).want(0); rerun.BytesSent >= foreignLarge {
			t.Errorf("the rerun sent all %d bytes", rerun.BytesSent)
		}
		wantContents(t, source, dest)
	})
}

func TestFTPClientWorksOppositeSSH(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "haul", func(t *testing.T, f *foreign, r route) {
		rig := newSSHRig(t, lab.SSHDOptions{})
		rig.near, f.nearURL = f.launch, farHost+f.near+"/"
		source, dest, from, to := f.ends(r)
		foreignTree(t, source, 1<<20)
		f.settle(source)
		if got := rig.run("sync", from, to).want(0); !got.Verified {
			t.Errorf("the summary is %+v", got.line)
		}
		wantContents(t, source, dest)
	})
}

func TestFTPClientRefusesAReleasedHaulAtTheOtherEnd(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "haul", func(t *testing.T, f *foreign, r route) {
		f.behind(released(t))
		source, dest, from, to := f.ends(r)
		write(t, source+"/dir/file", []byte("data"))
		f.settle(source)
		f.run("sync", from, to).want(2, "too old to work opposite an FTP server")
		if made, _ := filepath.Glob(dest + "/*"); len(made) > 0 {
			t.Errorf("it has made %q", made)
		}
	})
}

// The upload has the only session, and waits for data that will never come.
func TestFTPClientSendsAgainAFileThatChangesDuringItsUpload(t *testing.T) {
	t.Parallel()
	const size = 20 << 20
	var file string
	var change sync.Once
	ready := make(chan struct{})
	f := startMockFTP(t, mockFTP{answer: func(verb, name string) string {
		if verb == "STOR" && strings.HasSuffix(name, ".part") {
			<-ready
			change.Do(func() { write(t, file, randomBytes(2, size)) })
		}
		return ""
	}})
	file = f.near + "/file"
	close(ready)
	write(t, file, randomBytes(1, size))
	f.settle(f.near)
	f.run("sync", "--lanes", "1", f.near, f.url("")).want(0)
	wantContents(t, f.near, f.far)
}
