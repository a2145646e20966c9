package posix

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
)

// layoutBytes spells out struct lov_user_md_v1 for a little-endian host.
func layoutBytes(t *testing.T, sequence, stripeSize, stripes string) []byte {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		t.Skip("the layouts in this test are little-endian")
	}
	value, err := hex.DecodeString("d00bd10b" + "01000000" + "0000000000000000" + sequence + stripeSize + stripes + "ffff")
	check.Must(t, err)
	return value
}

func TestALargeFileOnLustreIsWideUnlessALayoutHasBeenChosen(t *testing.T) {
	const none, builtIn, oneMiB, fourMiB = "0000000000000000", "ffffffffffffffff", "00001000", "00004000"
	narrow, eightWide := layoutBytes(t, none, oneMiB, "0100"), layoutBytes(t, none, fourMiB, "0800")
	for name, c := range map[string]struct {
		top, dir, want []byte
		size           int64
		refusal        syscall.Errno
	}{
		"nobody has chosen":               {size: 2 << 30, want: eightWide},
		"the file is huge":                {size: 1 << 50, want: layoutBytes(t, none, fourMiB, "2000")},
		"the server makes a default up":   {size: 2 << 30, top: layoutBytes(t, builtIn, oneMiB, "0100"), want: eightWide},
		"the server's own default is all": {size: 2 << 30, top: layoutBytes(t, builtIn, oneMiB, "ffff")},
		"the directory has one":           {size: 2 << 30, dir: narrow},
		"the directory has components":    {size: 2 << 30, dir: bytes.Repeat([]byte{1}, 200)},
		"the root has one":                {size: 2 << 30, top: narrow},
		"the layout is refused":           {size: 2 << 30, refusal: syscall.ENOSPC},
	} {
		t.Run(name, func(t *testing.T) {
			backing := t.TempDir()
			mount := faultfs.Mount(t, backing, faultfs.Faults{Layouts: true, Before: func(op faultfs.Op, _ string) syscall.Errno {
				if op == faultfs.OpSetxattr {
					return c.refusal
				}
				return 0
			}})
			check.Must(t, os.MkdirAll(filepath.Join(backing, "a/b"), 0o755))
			for path, layout := range map[string][]byte{".": c.top, "a/b": c.dir} {
				if layout != nil {
					check.Must(t, unix.Setxattr(filepath.Join(backing, path), faultfs.StoredLayout, layout, 0))
				}
			}
			fd, err := createWide(openDirForTest(t, mount+"/a/b"), "file", unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600, c.size)
			check.Must(t, err)
			defer closeQuietly(fd)
			check.Must(t, writeFull(fd, []byte("data"), 0))
			got := make([]byte, 256)
			size, _ := unix.Getxattr(backing+"/a/b/file", faultfs.StoredLayout, got)
			if got = got[:max(size, 0)]; !bytes.Equal(got, c.want) {
				t.Errorf("the layout is %x, want %x", got, c.want)
			}
			flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
			check.Must(t, err)
			if isDelayed := flags&unix.O_ASYNC != 0; isDelayed != (c.want != nil) {
				t.Errorf("that the file was made without a layout is %t", isDelayed)
			}
		})
	}
}

func TestOtherStorageIsGivenNoLayout(t *testing.T) {
	backing := t.TempDir()
	fd, err := createFile(openDirForTest(t, faultfs.Mount(t, backing, faultfs.Faults{Layouts: true})), "file", unix.O_RDWR, 0o600, minWide)
	check.Must(t, err)
	closeQuietly(fd)
	if _, err := unix.Getxattr(backing+"/file", faultfs.StoredLayout, nil); !isErrno(err, errNoAttr) {
		t.Errorf("asking for the file's layout gives %v", err)
	}
}

func openDirForTest(t *testing.T, path string) int {
	dir, err := openAt(unix.AT_FDCWD, path, searchOnly, 0)
	check.Must(t, err)
	t.Cleanup(func() { closeQuietly(dir) })
	return dir
}
