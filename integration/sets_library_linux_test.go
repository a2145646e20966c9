package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab"
)

func h5py(t testing.TB, args ...string) {
	t.Helper()
	lab.NeedFile(t, "/usr/lib/python3/dist-packages/h5py")
	if out, err := exec.Command("/usr/bin/python3", append([]string{"testdata/hdf5_set.py"}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestHDF5ReadsEveryPieceOfACopiedSet(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		h5py(t, "write", source)
		l := r.connect(t, direct, source, dest)
		l.run("cp", "--set", l.from+"master.h5", l.to).want(0)
		must(t, os.Remove(filepath.Join(source, "links", "stray.h5")))
		wantContents(t, source, dest)
		must(t, os.Rename(source, source+".away"))
		t.Cleanup(func() { must(t, os.Rename(source+".away", source)) })
		h5py(t, "read", dest)
	})
}

func TestEachDamagedMemberIsNamed(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	h5py(t, "write", source)
	l := pull.connect(t, direct, source, dest)
	for _, member := range []string{"index.h5", "links/part 3.h5", "sources/rank7.h5", "raw/7.bin"} {
		file := filepath.Join(source, member)
		whole, err := os.ReadFile(file)
		must(t, err)
		for _, c := range []struct {
			length int
			cause  string
		}{{len(whole) - 1, "truncated"}, {20, "truncated"}, {3, "truncated"}, {0, "empty"}, {-1, "missing"}} {
			if c.length < 0 {
				must(t, os.Remove(file))
			} else {
				must(t, os.Truncate(file, int64(c.length)))
			}
			l.run("set", "check", l.from+"master.h5").want(7, member+": ", c.cause)
			failures := l.run("cp", "--set", l.from+"master.h5", l.to).want(7).ofType("error")
			if len(failures) != 2 || failures[0].Path != member || !strings.Contains(failures[0].Cause, c.cause) {
				t.Errorf("with %d bytes of %s, the errors are %+v", c.length, member, failures)
			}
			wantContents(t, tempDir(t), dest)
		}
		write(t, file, whole)
	}
	l.run("set", "check", l.from+"master.h5").want(0)
}

func TestARootThatIsAFamilyBringsItsPiecesAndItsMembers(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	h5py(t, "family", source)
	run(t, direct, "cp", "--set", source+"/root_0.h5", dest).want(0)
	wantContents(t, source, dest)
}

func TestAVirtualDatasetThatShrankTakesInNoOldBlock(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	h5py(t, "blocks", dest)
	h5py(t, "blocks", source)
	must(t, os.Remove(source+"/block2.h5"))
	must(t, os.Chtimes(source+"/block0.h5", storageLongAgo, storageLongAgo))
	l := push.connect(t, direct, source, dest)
	l.run("cp", "--set", l.from+"master.h5", l.to).want(3, "old files that the source lacks: block2.h5")
	l.sync().want(3, "old files that the source lacks: block2.h5")
	l.run("set", "rm", l.to+"master.h5").want(0)
	l.run("cp", "--set", l.from+"master.h5", l.to).want(0)
	wantContents(t, source, dest)
}
