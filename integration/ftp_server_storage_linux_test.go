package integration

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

func TestFTPServerConfirmsOnlyWhatOutlastsThePower(t *testing.T) {
	lab.NeedProgram(t, "curl")
	t.Parallel()
	for name, c := range map[string]struct {
		upload, path, want string
		args               []string
	}{
		"a new file":    {"new/deep/f", "new/deep/f", "data", []string{"--ftp-create-dirs"}},
		"a replacement": {"old", "old", "data", nil},
		"an append":     {"old", "old", "old data", []string{"--append"}},
		"a rename":      {"first", "sub/moved", "data", []string{"-Q", "-RNFR /first", "-Q", "-RNTO /sub/moved"}},
	} {
		t.Run(name, func(t *testing.T) {
			backing := tempDir(t)
			write(t, filepath.Join(backing, "old"), []byte("old "))
			must(t, os.Mkdir(filepath.Join(backing, "sub"), 0o755))
			disk := faultfs.NewDisk(t, backing)
			s := serveFTP(t, faultfs.Mount(t, backing, faultfs.Faults{Disk: disk}), false)
			write(t, s.here("f"), []byte("data"))
			s.must(s.curl(append(c.args, "-T", "f", s.ftpURL(c.upload))...))
			disk.LosePower(nil)
			s.wantFile(filepath.Join(backing, c.path), []byte(c.want))
		})
	}
}

func TestFTPServerReportsStorageThatFails(t *testing.T) {
	lab.NeedProgram(t, "curl")
	t.Parallel()
	for op, c := range map[faultfs.Op]struct {
		errno syscall.Errno
		reply string
	}{
		faultfs.OpWrite:  {syscall.ENOSPC, ""}, // curl sees the data connection break, or else the reply
		faultfs.OpFsync:  {syscall.EIO, "< 451 "},
		faultfs.OpFlush:  {syscall.EDQUOT, "< 552 "},
		faultfs.OpRename: {syscall.EIO, "< 451 "},
	} {
		t.Run(string(op), func(t *testing.T) {
			backing := tempDir(t)
			write(t, filepath.Join(backing, "f"), []byte("old"))
			s := serveFTP(t, faultfs.Mount(t, backing, faultfs.Faults{Before: func(asked faultfs.Op, path string) syscall.Errno {
				if asked == op && (op != faultfs.OpRename || path == "f") { // the upload's note is renamed too
					return c.errno
				}
				return 0
			}}), false)
			p := s.begin(s.curl("--verbose", "-T", "tree/big", s.ftpURL("f")))
			<-p.exited
			if p.cmd.ProcessState.Success() {
				t.Fatal("the upload succeeded")
			}
			s.wantText(p.stderr.String(), "< 150 ", c.reply)
			s.wantFile(filepath.Join(backing, "f"), []byte("old"))
			eventually(t, "the data is removed", func() bool {
				left, _ := filepath.Glob(filepath.Join(backing, "*.part"))
				return len(left) == 0
			})
		})
	}
}
