package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"haul/internal/lab"
)

// unusualSets returns a directory with one of the script's kinds of set.
func unusualSets(t testing.TB, kind string) string {
	t.Helper()
	lab.NeedFile(t, "/usr/lib/python3/dist-packages/h5py")
	dir := tempDir(t)
	if out, err := exec.Command("/usr/bin/python3", "testdata/unusual_sets.py", kind, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func TestASAMRAIDumpBringsItsClusters(t *testing.T) {
	t.Parallel()
	source, dest, alone := unusualSets(t, "samrai"), tempDir(t), tempDir(t)
	l := pull.connect(t, direct, source, dest)
	l.run("cp", "--set", l.from+"dumps.visit", l.to).want(0)
	wantContents(t, source, dest)
	l.run("cp", "--set", l.from+"visit_dump.00010/summary.samrai", alone).want(0)
	wantContents(t, source+"/visit_dump.00010", alone)

	must(t, os.Remove(source+"/visit_dump.00010/processor_cluster.00002.samrai"))
	l.run("set", "check", l.from+"dumps.visit").want(7, "processor_cluster.00002.samrai: it is missing")
	l.run("set", "rm", l.to+"dumps.visit").want(0)
	wantContents(t, tempDir(t), dest)
}

func TestSoundHDF5RootsWithUnusualStructuresAreRead(t *testing.T) {
	t.Parallel()
	source := unusualSets(t, "sound")
	for _, root := range []string{"image.h5", "image-in-user-block.h5", "setting.h5", "index.h5", "group.h5", "blueprint.h5"} {
		members := run(t, direct, "set", "check", filepath.Join(source, root)).want(0).ofType("member")
		if len(members) != 1 || filepath.Base(members[0].Path) != "member.h5" {
			t.Errorf("%s has the members %+v", root, members)
		}
	}
	must(t, os.Truncate(source+"/member.h5", 1000))
	run(t, direct, "set", "check", source+"/image.h5").want(7, "member.h5: ", "user block")
}

// unfollowedSets adds roots whose members haul cannot all tell to a directory, and returns their names.
func unfollowedSets(t testing.TB, dir string) []string {
	t.Helper()
	for name, text := range map[string]string{
		"ensight.visit": "flow/a.case\n", "flow/a.case": "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: a.geo\n", "flow/a.geo": "points",
		"zarr.pvd":       `<VTKFile type="Collection"><Collection><DataSet file="a.zarr"/></Collection></VTKFile>`,
		"a.zarr/.zgroup": "{}", "a.zarr/u/0": "chunk", "gadget.visit": "snap.0.hdf5\n",
	} {
		write(t, filepath.Join(dir, name), []byte(text))
	}
	return []string{"ensight.visit", "flow/a.case", "zarr.pvd", "a.zarr", "gadget.visit", "own-link.h5", "out.16.03"}
}

func TestASetThatCannotBeFollowedIsNeverCalledComplete(t *testing.T) {
	t.Parallel()
	source, dest := unusualSets(t, "unfollowed"), tempDir(t)
	roots := unfollowedSets(t, source)
	before := snapshot(t, source, false)
	l := push.connect(t, direct, source, dest)
	for _, root := range roots {
		for _, command := range [][]string{
			{"set", "check", l.from + root}, {"set", "rm", l.from + root}, {"set", "mv", l.from + root, l.from + "moved/"},
			{"cp", "--set", l.from + root, l.to}, {"cp", "--set", "--settle", "1ms", l.from + root, l.to},
		} {
			said := l.run(command...).want(7, "not supported").stderr
			if strings.Contains(said, "damaged") || strings.Contains(said, "corrupt") {
				t.Errorf("%q says: %s", command, said)
			}
		}
	}
	wantContents(t, tempDir(t), dest)
	for _, root := range roots {
		notices := l.run("cp", "--set", "--allow-incomplete", l.from+root, l.to).want(0).ofType("notice")
		if !slices.ContainsFunc(notices, func(notice line) bool { return strings.Contains(notice.Message, "may be incomplete") }) {
			t.Errorf("%s is taken with the notices %+v", root, notices)
		}
		l.run("cp", "--set", "--allow-incomplete", "--remove-source-files", l.from+root, l.to)
	}
	wantSnapshot(t, snapshot(t, source, false), before)
	for _, name := range []string{"flow/a.case", "a.case", "snap.0.hdf5", "own-link.h5", "member.h5"} {
		_, err := os.Stat(filepath.Join(dest, name))
		must(t, err)
	}
}

func TestAPlainJobTakesAllOfASetThatCannotBeFollowed(t *testing.T) {
	t.Parallel()
	source := unusualSets(t, "unfollowed")
	unfollowedSets(t, source)
	original := tempDir(t)
	run(t, direct, "sync", source, original).want(0)
	wantContents(t, source, original)

	settled := tempDir(t)
	eventually(t, "everything settles", func() bool {
		run(t, direct, "sync", "--settle", "1ms", source, settled).want(0)
		return len(snapshot(t, settled, false)) == len(snapshot(t, source, false))
	})

	drained := tempDir(t)
	run(t, direct, "sync", "--remove-source-files", "--exclude", "ensight.visit", source, drained).want(0)
	_, err := os.Stat(source + "/flow/a.geo") // which the root that stays may need
	must(t, err)
	left := run(t, direct, "sync", "--remove-source-files", "--settle", "1ms", source, drained).want(0)
	wantContents(t, original, drained)
	if files := run(t, direct, "sync", source, tempDir(t)).want(0).Files; files > 0 {
		t.Errorf("%d files stay at the source: %+v", files, left.ofType("notice"))
	}
}

func TestASymlinkedXDMFRootDoesNotTakeNamesakes(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	write(t, dir+"/step9/a.xmf", []byte(`<Xdmf><DataItem Format="Binary" Dimensions="1">u.bin</DataItem></Xdmf>`))
	write(t, dir+"/step9/u.bin", []byte("ninth"))
	write(t, dir+"/u.bin", []byte("first"))
	must(t, os.Symlink("step9/a.xmf", dir+"/latest.xmf"))
	run(t, direct, "cp", "--set", dir+"/latest.xmf", tempDir(t)).want(7, "real path")
	must(t, os.Remove(dir+"/u.bin"))
	must(t, os.Symlink("step9/u.bin", dir+"/u.bin"))
	run(t, direct, "cp", "--set", dir+"/latest.xmf", tempDir(t)).want(0)
}

// Without the bound, each of these commands takes minutes and prints millions of lines.
func TestATinyRootThatCountsMillionsCostsLittleInEveryCommand(t *testing.T) {
	t.Parallel()
	source, dest, subset := unusualSets(t, "counting"), tempDir(t), tempDir(t)
	write(t, source+"/a.root", []byte(`{"file_pattern":"d_%07d.json","number_of_files":7999999,"protocol":{"name":"json"}}`))
	write(t, source+"/d_7000000.json", []byte("{}"))
	l := push.connect(t, direct, source, dest)
	brief := func(code int, command ...string) *result {
		t.Helper()
		r := l.run(command...).want(code)
		if len(r.lines) > 5000 {
			t.Errorf("%q prints %d lines", command, len(r.lines))
		}
		return r
	}
	brief(0, "sync", l.from, l.to)
	wantContents(t, source, dest)
	for _, root := range []string{"summary.samrai", "blocks.h5", "master.silo", "a.root"} {
		brief(7, "set", "check", l.to+root)
	}
	must(t, os.Remove(source+"/master.silo"))
	write(t, source+"/d_7000000.json", []byte("{ }"))
	brief(0, "sync", "--delete", l.from, l.to)
	wantContents(t, source, dest)
	brief(0, "sync", "--settle", "1ms", l.from, l.to)
	brief(0, "sync", "--remove-source-files", l.from, l.to)
	brief(0, "ls", "--sets", l.to)
	brief(7, "cp", "--set", l.from+"a.root", subset).want(7, "7999998 of its 7999999 members")
	brief(7, "cp", "--set", "--members", "6999998-7000000", l.from+"a.root", subset).want(7, "2 of its 3 members")
	brief(0, "cp", "--set", "--members", "7000000", l.from+"a.root", subset)
	brief(7, "set", "mv", subset+"/a.root", subset+"/moved/")
	if removed := brief(0, "set", "rm", subset+"/a.root").Files; removed != 2 {
		t.Errorf("%d files were removed", removed)
	}
}
