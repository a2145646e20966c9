package integration

import (
	"os"
	"testing"
)

func TestBackupsNeverLandInTheSource(t *testing.T) {
	t.Parallel()
	files := map[string]string{"src/f": "only copy", "dst/f": "old", "dst/src/f": "older"}
	for name, args := range map[string]func(t *testing.T, tree string) []string{
		"the directory of a file": func(_ *testing.T, tree string) []string {
			return []string{"cp", "--backup-dir", tree + "/src", tree + "/src/f", tree + "/dst/"}
		},
		"the directory above a tree": func(_ *testing.T, tree string) []string {
			return []string{"cp", "-r", "--backup-dir", tree, tree + "/src", tree + "/dst/"}
		},
		"a view of the source": func(t *testing.T, tree string) []string {
			return []string{"sync", "--backup-dir", fuseView(t, tree+"/src"), tree + "/src", tree + "/dst"}
		},
		"a new directory in such a view": func(t *testing.T, tree string) []string {
			return []string{"sync", "--backup-dir", fuseView(t, tree+"/src") + "/old", tree + "/src", tree + "/dst"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree := tempDir(t)
			writeTree(t, tree, files)
			run(t, direct, args(t, tree)...).want(2, "the backup directory lies in the source")
			wantTree(t, tree, files)
			wantFiles(t, tree+"/src", "f")
		})
	}
}

func TestABackupDirectoryMayLieBesideOrAboveTheSource(t *testing.T) {
	t.Parallel()
	for _, backups := range []string{"", "/old/today"} {
		tree := tempDir(t)
		writeTree(t, tree, map[string]string{"src/f": "newer", "dst/f": "old"})
		run(t, direct, "sync", "--backup-dir", tree+backups, tree+"/src", tree+"/dst").want(0)
		wantTree(t, tree, map[string]string{"src/f": "newer", "dst/f": "newer", backups + "/f": "old"})
	}
}

func TestDeleteSparesANewBackupDirectoryByAnyName(t *testing.T) {
	t.Parallel()
	for _, absolute := range []bool{true, false} {
		tree, backups := tempDir(t), "../dst/old"
		if absolute {
			backups = tree + "/dst/old"
		}
		writeTree(t, tree, map[string]string{"src/f": "newer", "dst/f": "old", "dst/extra": "extra"})
		run(t, direct, "sync", "--delete", "--backup-dir", backups, tree+"/src", tree+"/dst").want(0)
		wantTree(t, tree+"/dst", map[string]string{"f": "newer", "old/f": "old", "old/extra": "extra"})
	}
}

// This is a mirror of a mirror, where both jobs keep their backups under one name.
func TestABackupNeverTakesTheNameOfAFileOfTheJob(t *testing.T) {
	t.Parallel()
	for _, absolute := range []bool{true, false} {
		source, dest, backups := tempDir(t), tempDir(t), "old"
		if absolute {
			backups = dest + "/old"
		}
		files := map[string]string{"f": "newer", "old/f": "the source's backup"}
		writeTree(t, source, files)
		writeTree(t, dest, map[string]string{"f": "old", "old/f": files["old/f"]})
		run(t, direct, "sync", "--backup-dir", backups, source, dest).want(0)
		wantTree(t, dest, files)
		wantTexts(t, dest, "newer", "old", files["old/f"])
	}
}

// All else is up to date, so the link is the job's first change.
func TestAHardLinkNeverReplacesAFileOfTheSource(t *testing.T) {
	t.Parallel()
	tree, files := tempDir(t), map[string]string{"a": "linked", "z": "only copy", "in/a": "linked", "in/z": "only copy"}
	writeTree(t, tree, files)
	must(t, os.Mkdir(tree+"/in/in", 0o755))
	must(t, os.Link(tree+"/in/a", tree+"/in/in/z"))
	run(t, direct, "sync", fuseView(t, tree+"/in"), tree).want(2, "one lies inside the other")
	wantTree(t, tree, files)
}
