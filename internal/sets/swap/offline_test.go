package swap

import (
	"context"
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
