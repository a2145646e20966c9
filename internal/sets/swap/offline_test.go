package swap

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"haul/fileset"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// tapeDest has the first version of r.pvd on tape.
type tapeDest struct {
	hookedDest
	dir string
}

func (d tapeDest) isOffline(path string) bool {
	text, _ := os.ReadFile(filepath.Join(d.dir, path))
	return path == "r.pvd" && strings.Contains(string(text), "v1")
}

func (d tapeDest) Stat(ctx context.Context, path string) (*storage.Info, error) {
	info, err := d.Dest.Stat(ctx, path)
	if info != nil {
		info.Offline = d.isOffline(path)
	}
	return info, err
}

func (d tapeDest) Optional() storage.Optional {
	optional := d.hookedDest.Optional()
	optional.Swapper = d
	return optional
}

func (d tapeDest) Withdraw(ctx context.Context, path string) (storage.Staged, error) {
	return d.Dest.Optional().Swapper.Withdraw(ctx, path)
}

func (d tapeDest) Tree(ctx context.Context) storage.Tree { return tapeTree{d.Dest.Tree(ctx), d} }

type tapeTree struct {
	storage.Tree
	dest tapeDest
}

func (t tapeTree) Open(path string) (fileset.File, error) {
	if t.dest.isOffline(path) {
		return nil, fileset.ErrOffline
	}
	return t.Tree.Open(path)
}

func TestARootOnTapeIsAwayWhileItsSetIsReplaced(t *testing.T) {
	for name, prefix := range map[string]string{"beside its members": "", "above its members": "data/"} {
		t.Run(name, func(t *testing.T) {
			from, to := t.TempDir(), t.TempDir()
			for version, top := range map[int]string{1: to, 2: from} {
				writeMembers(t, filepath.Join(top, prefix), version)
				writeRoot(t, top+"/r.pvd", prefix, version)
				writeVersion(t, top+"/no member", version)
			}
			wantWholeOrNoRoot := func(path string) {
				root, err := os.ReadFile(to + "/r.pvd")
				if members := versionsOf(t, filepath.Join(to, prefix)); err == nil && !strings.Contains(string(root), members) {
					t.Errorf("after %s, the root stands over %s", path, members)
				}
			}
			mirror{from: from, to: to, dest: func(d *posix.Dest) storage.WriteFS {
				return tapeDest{hookedDest{Dest: d, committed: wantWholeOrNoRoot}, to}
			}}.mustSucceed(t)
			for _, name := range []string{"r.pvd", prefix + memberName(0), "no member"} {
				if text, err := os.ReadFile(filepath.Join(to, name)); !strings.Contains(string(text), "v2") {
					t.Errorf("%s holds %q (%v)", name, text, err)
				}
			}
			wantNothingHidden(t, to)
		})
	}
}

func TestAnUnchangedRootOnTapeIsAwayWhileItsMembersAreReplaced(t *testing.T) {
	for _, prefix := range []string{"", "data/"} {
		from, to := t.TempDir(), t.TempDir()
		for version, top := range map[int]string{1: to, 2: from} {
			writeMembers(t, filepath.Join(top, prefix), version)
			writeRoot(t, top+"/r.pvd", prefix, 1)
		}
		before, err := os.Stat(to + "/r.pvd")
		check.Must(t, err)
		wantWholeOrNoRoot := func(path string) {
			_, err := os.Stat(to + "/r.pvd")
			if members := versionsOf(t, filepath.Join(to, prefix)); err == nil && members != "v2" {
				t.Errorf("after %s, the root stands over %s", path, members)
			}
		}
		mirror{from: from, to: to, dest: func(d *posix.Dest) storage.WriteFS {
			return tapeDest{hookedDest{Dest: d, committed: wantWholeOrNoRoot}, to}
		}}.mustSucceed(t)
		after, err := os.Stat(to + "/r.pvd")
		if members := versionsOf(t, filepath.Join(to, prefix)); err != nil || !os.SameFile(before, after) || members != "v2" {
			t.Errorf("want the same root back over v2, and the members are %s (%v)", members, err)
		}
		wantNothingHidden(t, to)
	}
}

// unreadableSource fails to open one file.
type unreadableSource struct {
	storage.Source
	path string
}

func (s unreadableSource) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	if file.Path == s.path {
		return nil, errors.New("the test has injected a fault")
	}
	return s.Source.Open(ctx, file)
}

func withUnreadable(path string) func(storage.Source) storage.Source {
	return func(s storage.Source) storage.Source { return unreadableSource{s, path} }
}

func onTape(dir string, hooks hookedDest) func(*posix.Dest) storage.WriteFS {
	return func(d *posix.Dest) storage.WriteFS {
		hooks.Dest = d
		return tapeDest{hooks, dir}
	}
}

func TestARootOnTapeKeepsItsOldMembersIfOneOfItsFilesFails(t *testing.T) {
	for _, c := range []struct {
		prefix, failing string
		rootVersion     int
	}{{"", "m3.vtu", 1}, {"data/", "data/m3.vtu", 1}, {"", "m3.vtu", 2}, {"", "r.pvd", 2}} {
		from, to := t.TempDir(), t.TempDir()
		writeMembers(t, filepath.Join(to, c.prefix), 1)
		writeRoot(t, to+"/r.pvd", c.prefix, 1)
		writeMembers(t, filepath.Join(from, c.prefix), 2)
		writeRoot(t, from+"/r.pvd", c.prefix, c.rootVersion)

		mirror{from: from, to: to, source: withUnreadable(c.failing), dest: onTape(to, hookedDest{})}.mustFail(t)
		root, err := os.ReadFile(to + "/r.pvd")
		if members := versionsOf(t, filepath.Join(to, c.prefix)); members != "v1" || !strings.Contains(string(root), "v1") {
			t.Errorf("%+v: the root %q (%v) stands over %s", c, root, err, members)
		}
		mirror{from: from, to: to, dest: onTape(to, hookedDest{})}.mustSucceed(t)
		if members := versionsOf(t, filepath.Join(to, c.prefix)); members != "v2" {
			t.Errorf("%+v: the rerun has left %s", c, members)
		}
		wantNothingHidden(t, to)
	}
}

func TestAnUnchangedRootOnTapeStaysAwayIfAMemberFailsDuringTheSwap(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, to, 1)
	writeMembers(t, from, 2)
	writeRoot(t, from+"/r.pvd", "", 1)
	loseHeldFiles := func(path string) {
		if path != memberName(3) {
			return
		}
		held, _ := filepath.Glob(filepath.Join(to, ".haul-*.part"))
		for _, name := range held {
			_ = os.Remove(name)
		}
	}
	mirror{from: from, to: to, dest: onTape(to, hookedDest{committing: loseHeldFiles})}.mustFail(t)
	wantSet(t, to, 0)
}

func TestANewFileThatFailsBesideARootOnTapeFailsAlone(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, to, 1)
	writeMembers(t, from, 2)
	writeRoot(t, from+"/r.pvd", "", 1)
	writeVersion(t, from+"/new", 2)
	summary, err := mirror{from: from, to: to, source: withUnreadable("new"), dest: onTape(to, hookedDest{})}.run(t)
	if _, rootErr := os.Stat(to + "/r.pvd"); err != nil || rootErr != nil || summary.Failed != 1 || versionsOf(t, to) != "v2" {
		t.Errorf("the job ended with %v, after %+v, and left %s (%v)", err, summary, versionsOf(t, to), rootErr)
	}
}
