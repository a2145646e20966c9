package integration

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/faultfs"
)

// vastSize is more than any test has the time to read, so a test of such a file ends only if its holes are skipped.
const vastSize = 8 << 40

// vastDir is a tempDir, unless haul would read the holes there, as it does in an overlay.
func vastDir(t *testing.T) string {
	t.Helper()
	if tempDirsAreOn(t, unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC) {
		return tempDir(t)
	}
	return memoryDir(t)
}

// writeInto writes a text into a file, which it makes if that is missing, and gives the file a size.
func writeInto(t *testing.T, path string, size, offset int64, text string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	must(t, err)
	must(t, f.Truncate(size))
	_, err = f.WriteAt([]byte(text), offset)
	must(t, err)
	must(t, f.Close())
}

func wantTextAt(t *testing.T, path string, offset int64, text string) {
	t.Helper()
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	got, err := io.ReadAll(io.NewSectionReader(f, offset, int64(len(text))))
	if err != nil || string(got) != text {
		t.Errorf("%s holds %q at %d (%v), want %q", path, got, offset, err, text)
	}
}

func TestComparingSkipsHoles(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, l *link, source, dest string, flags ...string) {
		const middle = vastSize / 2
		sync := func(more ...string) *result { return l.sync(append(more, flags...)...) }
		verify := func() *result { return l.run(append([]string{"verify", l.from, l.to}, flags...)...) }
		writeInto(t, source+"/vast", vastSize, middle, "data")
		sync().want(0)
		writeInto(t, dest+"/vast", vastSize, 1<<40, string(make([]byte, 1<<20))) // The layouts differ, and the contents do not.
		verify().want(0)
		writeInto(t, dest+"/vast", vastSize, 1<<41, "damage")
		verify().want(7)
		sync("--checksum", "--delta").want(0)
		if rerun := sync("--checksum").want(0); rerun.Skipped != 1 {
			t.Errorf("the summary of a rerun is %+v", rerun.line)
		}

		writeInto(t, source+"/vast", vastSize+100, vastSize, "more")
		sync("--remove-source-files").want(0)
		wantContents(t, tempDir(t), source)
		wantTextAt(t, dest+"/vast", middle, "data")
		wantTextAt(t, dest+"/vast", vastSize, "more")
		if names, _ := os.ReadDir(dest); len(names) != 1 {
			t.Errorf("the destination has %v, though the file has only grown", names)
		}
	}
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := vastDir(t), vastDir(t)
		test(t, r.connect(t, direct, source, dest), source, dest)
	})
	for name, flags := range map[string][]string{"between servers": nil, "relayed": {"--relay"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := serve(t, direct, vastDir(t), peerFlags...), serve(t, direct, vastDir(t), peerFlags...)
			test(t, pairOf(t, source, dest, direct), source.dir, dest.dir, flags...)
		})
	}
}

func TestABackupOnOtherStorageSkipsHoles(t *testing.T) {
	t.Parallel()
	source, dest, backups := tempDir(t), memoryDir(t), tempDir(t)
	write(t, source+"/vast", []byte("new"))
	writeInto(t, dest+"/vast", vastSize, 1<<40, "old")
	local.connect(t, direct, source, dest).sync("--backup-dir", backups).want(0)
	wantTextAt(t, backups+"/vast", 1<<40, "old")
	wantTextAt(t, backups+"/vast", vastSize-1, "\x00")
}

func TestAnEndThatReadsItsHolesAgreesWithOneThatSkipsThem(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	writeInto(t, filepath.Join(s.source, "sparse"), 4<<20, 1<<20+17, "data")
	s.mountDest(faultfs.Faults{})
	s.connect(direct)
	s.sync().want(0)
	s.run("verify", s.from, s.to).want(0)
	writeInto(t, filepath.Join(s.source, "sparse"), 4<<20, 3<<20, "more")
	s.run("verify", s.from, s.to).want(7)
}
