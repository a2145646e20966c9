package integration

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"haul/internal/lab"

	"golang.org/x/sys/unix"
)

func TestALocalCopyClonesLargeFiles(t *testing.T) {
	t.Parallel()
	for _, fsType := range []string{"xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			t.Parallel()
			top := lab.MountImage(t, fsType)
			source, dest := top+"/source", top+"/dest"
			const size = 8<<20 + 17
			write(t, source+"/large", randomBytes(1, size))
			write(t, source+"/small", []byte("small"))
			writeInto(t, source+"/sparse", 4<<20, 1<<20, "data")
			mirrorDir{t, source}.hardLink("other name", "large")
			l := local.connect(t, direct, source, dest)
			got := l.sync().want(0)
			if got.BytesSent != 5 || got.Bytes != size+5+4<<20 || !got.Verified || !got.Durable {
				t.Errorf("the summary is %+v", got.line)
			}
			wantMirror(t, source, dest)

			writeInto(t, source+"/large", size, 100, "a change")
			l.run("verify", l.from, l.to).want(7) // The copy is a file of its own.
			if sent := l.sync("--remove-source-files", "--overwrite").want(0).BytesSent; sent != 0 {
				t.Errorf("%d bytes were sent", sent)
			}
			wantContents(t, tempDir(t), source)
			wantTextAt(t, dest+"/large", 100, "a change")

			wantAClonedRootToWaitForItsMembers(t, top+"/set", top+"/set copy")
		})
	}
}

func wantAClonedRootToWaitForItsMembers(t *testing.T, source, dest string) {
	const root = `<VTKFile type="Collection"><Collection><DataSet file="part/member.vtu"/>%s</Collection></VTKFile>`
	write(t, source+"/root.pvd", fmt.Appendf(nil, root, bytes.Repeat([]byte(" "), 1<<20)))
	write(t, source+"/part/member.vtu", randomBytes(2, 1<<20))
	write(t, dest+"/part/member.vtu/in the way", nil)
	l := local.connect(t, direct, source, dest)
	l.sync().want(3)
	if _, err := os.Lstat(dest + "/root.pvd"); err == nil {
		t.Error("the root stands without its member")
	}
	if sent := l.sync("--delete").want(0).BytesSent; sent != 0 {
		t.Errorf("%d bytes were sent", sent)
	}
	wantMirror(t, source, dest)
}

func TestALocalCopyThatCannotCloneReadsAndWrites(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), lab.MountImage(t, "xfs")+"/dest"
	for i := range byte(3) {
		write(t, fmt.Sprint(source, "/", i), randomBytes(i, 2<<20))
	}
	got := local.connect(t, direct, source, dest).sync().want(0)
	isNotice := func(l line) bool { return l.Type == "notice" }
	if got.BytesSent != 6<<20 || slices.ContainsFunc(got.lines, isNotice) {
		t.Errorf("the output is %+v", got.lines)
	}
	wantMirror(t, source, dest)
}

// unclonedDir is a tempDir whose files cannot be cloned into another tempDir, for a test that needs their bytes to move.
func unclonedDir(t *testing.T) string {
	t.Helper()
	if tempDirsAreOn(t, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC) {
		return memoryDir(t)
	}
	return tempDir(t)
}
