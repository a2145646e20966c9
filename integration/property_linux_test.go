package integration

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/client"
	haulserver "haul/server"
)

var mirrorSeeds = flag.Uint64("mirror-seeds", 4, "how many random trees to mirror over each route")

func TestRandomTreesMirrorThroughRandomEdits(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		for seed := range *mirrorSeeds {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
				m := newInProcessMirror(t, r, source.top, dest.top)
				editor := &treeEditor{Rand: rand.New(rand.NewPCG(seed, uint64(r[len(r)-1])))}
				editor.edit(source, 40)
				for round := range 6 {
					t.Log("round", round)
					m.options.Checksum = editor.IntN(4) == 0
					m.checkRound()
					editor.edit(source, 1+editor.IntN(15))
					editor.edit(dest, editor.IntN(4)) // a mirror also undoes meddling
				}
			})
		}
	})
}

// inProcessMirror runs jobs through the Go API, which is much faster than the binary.
type inProcessMirror struct {
	t            *testing.T
	source, dest string
	from, to     client.Location
	options      client.Options
}

func newInProcessMirror(t *testing.T, r route, source, dest string) *inProcessMirror {
	m := &inProcessMirror{
		t: t, source: source, dest: dest, from: client.Location{Path: source}, to: client.Location{Path: dest},
		options: client.Options{Delete: true, MaxDelete: new(int64(1 << 20)), Itemize: true},
	}
	if remote := map[route]*client.Location{push: &m.to, pull: &m.from}[r]; remote != nil {
		s, err := haulserver.Listen(haulserver.Options{Dir: remote.Path, Listen: "127.0.0.1:0", TokenFile: filepath.Join(t.TempDir(), "token")})
		must(t, err)
		served := make(chan error)
		go func() { served <- s.Serve(t.Context()) }()
		t.Cleanup(func() { must(t, <-served) })
		*remote, m.options.TokenFiles = client.Location{Host: s.Addr().String()}, []string{s.TokenFile()}
	}
	return m
}

// sync returns the summary, and the changes that were reported.
func (m *inProcessMirror) sync(dryRun bool) (client.Summary, map[string]string) {
	m.t.Helper()
	changes := make(map[string]string)
	o := m.options
	o.DryRun = dryRun
	o.OnEvent = func(e client.Event) {
		switch e.Type {
		case client.Copied:
			changes["copied "+e.Path] += fmt.Sprint(e.Kind, e.Size)
		case client.Deleted:
			changes["deleted "+e.Path] += fmt.Sprint(e.Kind, e.Size)
		case client.Failed, client.Notice:
			m.t.Errorf("%q: %s", e.Path, e.Detail)
		}
	}
	ctx, cancel := context.WithTimeout(m.t.Context(), processLimit)
	defer cancel()
	summary, err := client.Sync(ctx, m.from, m.to, o)
	must(m.t, err)
	return summary, changes
}

// fingerprint describes a tree so that any change shows, even one that was undone.
// A job that writes may unlock a directory, or probe the storage in it, so there
// the change times of directories do not count.
func (m *inProcessMirror) fingerprint(top string, writing bool) map[string]string {
	tree := snapshot(m.t, top, true)
	for name := range tree {
		stat := mirrorDir{m.t, top}.stat(name)
		if writing && stat.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			stat.Ctim = syscall.Timespec{}
		}
		tree[name] += fmt.Sprint(" inode ", stat.Ino, " changed ", stat.Ctim)
	}
	return tree
}

func listFingerprint(tree map[string]string) (text string) {
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		text += fmt.Sprintf("%q %s\n", name, tree[name])
	}
	return text
}

func (m *inProcessMirror) checkRound() {
	t := m.t
	source, before := m.fingerprint(m.source, false), m.fingerprint(m.dest, false)
	defer func() {
		if t.Failed() {
			t.Logf("the source:\n%s\nthe destination before this round:\n%s", listFingerprint(source), listFingerprint(before))
		}
	}()
	equal := maps.Equal(snapshot(t, m.source, false), snapshot(t, m.dest, false))
	if summary, err := m.verify(); (err == nil) != equal || (summary.Differing == 0) != equal {
		t.Fatalf("the contents are equal: %t, but verify says %v, %+v", equal, err, summary)
	}
	predicted, predictedChanges := m.sync(true)
	wantSnapshot(t, m.fingerprint(m.dest, false), before)

	// Which name of a file is sent when its names must be split is not promised.
	undecided := hardLinkedNames(t, m.dest)
	done, changes := m.sync(false)
	wantMirror(t, m.source, m.dest)
	counts := func(s client.Summary) [4]int64 { return [4]int64{s.Files, s.Skipped, s.Deleted, s.Bytes} }
	if len(undecided) > 0 {
		counts = func(s client.Summary) [4]int64 { return [4]int64{s.Files + s.Skipped, s.Deleted} }
	}
	for _, name := range undecided {
		delete(predictedChanges, "copied "+name)
		delete(changes, "copied "+name)
	}
	wantSnapshot(t, predictedChanges, changes)
	if counts(predicted) != counts(done) || predicted.BytesSent != 0 || done.BytesSent != done.Bytes {
		t.Fatalf("the dry run said %+v, and the run %+v", predicted, done)
	}

	after := m.fingerprint(m.dest, true)
	if again, changes := m.sync(false); again.BytesSent != 0 || len(changes) != 0 || again.Skipped != done.Files+done.Skipped {
		t.Fatalf("after %+v, the rerun did %+v: %q", done, again, changes)
	}
	_, err := m.verify()
	must(t, err)
	wantSnapshot(t, m.fingerprint(m.dest, true), after)
	wantSnapshot(t, m.fingerprint(m.source, false), source)
}

func hardLinkedNames(t testing.TB, top string) (names []string) {
	must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink > 1 {
			names = append(names, strings.TrimPrefix(path, top+"/"))
		}
		return err
	}))
	return names
}

func (m *inProcessMirror) verify() (client.Summary, error) {
	return client.Verify(m.t.Context(), m.from, m.to, client.Options{Credentials: m.options.Credentials})
}

// treeEditor draws from few names, so that a name often comes back as something else.
type treeEditor struct {
	*rand.Rand
	// clock gives each version of a file a time of its own, as size and time must tell them apart.
	clock int64
}

func pickAtRandom[T any](e *treeEditor, choices ...T) T { return choices[e.IntN(len(choices))] }

func (e *treeEditor) tick() time.Time {
	e.clock++
	return time.Unix(pickAtRandom[int64](e, -1_000_000, 1_500_000_000)+e.clock, pickAtRandom(e, 0, e.Int64N(1e9)))
}

func (e *treeEditor) contents() []byte {
	const block = 256 << 10
	size := pickAtRandom(e, 0, 1, 1, e.IntN(5000), e.IntN(5000), e.IntN(block), block+e.IntN(3)-1, block-e.IntN(100), 2*block+e.IntN(3)-1)
	return randomBytes(byte(e.Uint32()), size)
}

// survey sorts a tree's names by type.
func (e *treeEditor) survey(d mirrorDir) (dirs, files, all []string) {
	must(d.t, filepath.WalkDir(d.top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, err := filepath.Rel(d.top, path)
		if entry.IsDir() {
			dirs = append(dirs, name)
		} else if entry.Type().IsRegular() {
			files = append(files, name)
		}
		all = append(all, name)
		return err
	}))
	return dirs, files, all
}

// edit makes random changes, and leaves some directories read-only.
func (e *treeEditor) edit(d mirrorDir, edits int) {
	if edits == 0 {
		return
	}
	dirs, _, _ := e.survey(d)
	for _, dir := range dirs {
		d.chmod(dir, 0o755)
	}
	for range edits {
		e.editOnce(d)
	}
	dirs, _, _ = e.survey(d)
	for _, dir := range dirs {
		d.chmod(dir, pickAtRandom[uint32](e, 0o755, 0o755, 0o700, 0o555, 0o1777))
	}
}

func (e *treeEditor) editOnce(d mirrorDir) {
	dirs, files, all := e.survey(d)
	name := filepath.Join(pickAtRandom(e, dirs...), pickAtRandom(e, "a", "b", "c", "A", "a b", "\xff\n", ".haul-a.part"))
	apart := func(other string) bool {
		return other != "." && !strings.HasPrefix(name+"/", other+"/") && !strings.HasPrefix(other, name+"/")
	}
	existing, file := pickAtRandom(e, all...), ""
	if len(files) > 0 {
		file = pickAtRandom(e, files...)
	}
	switch op := e.IntN(13); {
	case op == 0:
		d.remove(name)
	case op == 1:
		d.remove(name)
		d.symlink(name, pickAtRandom(e, "a", "b", "..", "nowhere"))
	case op == 2 || op == 3:
		d.remove(name)
		d.mkdir(name)
	case op == 4 && apart(existing):
		d.remove(name)
		must(d.t, os.Rename(d.at(existing), d.at(name)))
	case op == 5:
		d.touch(existing, e.tick())
	case (op == 6 || op == 7) && file != "" && apart(file):
		d.hardLink(name, file)
	case op == 8 && file != "":
		d.chmod(file, pickAtRandom[uint32](e, 0o644, 0o600, 0o444, 0o755))
	case op == 9 && file != "": // in place, so through all its names, and often to the same size
		d.chmod(file, 0o644)
		write(d.t, d.at(file), pickAtRandom(e, e.contents(), randomBytes(byte(e.Uint32()), int(d.stat(file).Size))))
		d.touch(file, e.tick())
	case op == 10 && file != "": // break a hard link, and change nothing else
		stat := d.stat(file)
		data, err := os.ReadFile(d.at(file))
		must(d.t, err)
		d.remove(file)
		write(d.t, d.at(file), data)
		d.chmod(file, stat.Mode&0o777)
		d.touch(file, time.Unix(stat.Mtim.Unix()))
	default:
		d.remove(name)
		write(d.t, d.at(name), e.contents())
		d.touch(name, e.tick())
	}
}
