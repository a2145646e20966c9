package integration

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
	"haul/pipeline"
)

const (
	// storageBlock is the most that haul reads or writes at once.
	storageBlock = pipeline.Payload
	// storageVictim is the file that a fault is aimed at. It has a directory to
	// itself, so that a hook can tell its staged version from others.
	storageVictimDir = "aimed"
	storageVictim    = storageVictimDir + "/victim"
	storageSize      = 3*storageBlock + 1000
)

// storageLongAgo is a time that no rewrite can share, and that all storage rounds.
var storageLongAgo = time.Unix(1_600_000_001, 123_456_789)

// storageRig is a source and a destination, either of which haul may see
// through a faulty mount. Tests touch only the directories behind the mounts.
type storageRig struct {
	*link
	t            *testing.T
	route        route
	source, dest string
	// sourceView and destView are the paths that haul is given.
	sourceView, destView string
}

func newStorageRig(t *testing.T, r route) *storageRig {
	source, dest := unclonedDir(t), tempDir(t)
	return &storageRig{t: t, route: r, source: source, dest: dest, sourceView: source, destView: dest}
}

// eachStorageRig runs a test on each route, with a new version of the victim and
// some bystanders at the source, and the victim's old version at the destination.
func eachStorageRig(t *testing.T, test func(t *testing.T, s *storageRig)) {
	storageRigsOn(t, []route{push, pull, local}, test)
}

// storageRigsOn is to eachStorageRig what onRoutes is to eachRoute.
func storageRigsOn(t *testing.T, routes []route, test func(t *testing.T, s *storageRig)) {
	t.Parallel()
	onRoutes(t, routes, func(t *testing.T, r route) {
		s := newStorageRig(t, r)
		s.put(s.source, storageVictim, storageNew())
		s.put(s.dest, storageVictim, storageOld())
		for _, name := range []string{"first", "other/second", "other/third"} {
			s.put(s.source, name, []byte(name))
		}
		test(t, s)
	})
}

func storageOld() []byte { return []byte("the old version") }

// storageNew is shared, and must not be changed.
var storageNew = sync.OnceValue(func() []byte { return randomBytes(1, storageSize) })

// put writes a file with an old time.
func (s *storageRig) put(top, name string, data []byte) {
	s.t.Helper()
	write(s.t, filepath.Join(top, name), data)
	must(s.t, os.Chtimes(filepath.Join(top, name), time.Time{}, storageLongAgo))
}

func (s *storageRig) mountSource(faults faultfs.Faults) {
	s.sourceView = faultfs.Mount(s.t, s.source, faults)
}

func (s *storageRig) mountDest(faults faultfs.Faults) {
	s.destView = faultfs.Mount(s.t, s.dest, faults)
}

// connect comes after the mounts, so that a server is stopped before they go.
func (s *storageRig) connect(launch launcher, serverFlags ...string) {
	s.link = s.route.connect(s.t, launch, s.sourceView, s.destView, serverFlags...)
}

// connectUnprivileged gives both trees to the user that haul will run as.
func (s *storageRig) connectUnprivileged() {
	if os.Geteuid() == 0 {
		for _, top := range []string{s.source, s.dest} {
			for name := range snapshot(s.t, top, false) {
				must(s.t, os.Lchown(filepath.Join(top, name), lab.Nobody, lab.Nobody))
			}
		}
	}
	s.connect(unprivileged)
}

func (s *storageRig) startSync(flags ...string) *process {
	return start(s.t, s.launch(append([]string{"sync", s.from, s.to, "--json"}, flags...)...))
}

// wantFile checks one file at the destination.
func (s *storageRig) wantFile(name string, want []byte) {
	s.t.Helper()
	if got, err := os.ReadFile(filepath.Join(s.dest, name)); err != nil || !bytes.Equal(got, want) {
		s.t.Fatalf("%s holds %d bytes, %.20q, and should hold %d, %.20q (%v)", name, len(got), got, len(want), want, err)
	}
}

// wantOnlyVictimBehind checks that the victim is still its old version, that all
// else has arrived, and that there is nothing more.
func (s *storageRig) wantOnlyVictimBehind() {
	s.t.Helper()
	s.wantFile(storageVictim, storageOld())
	got, want := snapshot(s.t, s.dest, false), snapshot(s.t, s.source, false)
	delete(got, storageVictim)
	delete(want, storageVictim)
	wantSnapshot(s.t, got, want)
}

// wantRerunMirrors checks that the same command succeeds once the fault is gone.
func (s *storageRig) wantRerunMirrors() {
	s.t.Helper()
	s.sync().want(0)
	wantMirror(s.t, s.source, s.dest)
}

func storageIsStaged(path string) bool { return strings.HasPrefix(filepath.Base(path), ".haul-") }

// staged returns the staged files at the destination, which have the suffix of data or of a journal.
func (s *storageRig) staged() []string {
	return slices.DeleteFunc(s.hidden(), func(name string) bool { return strings.HasSuffix(name, ".link") })
}

// hidden returns all of haul's own names at the destination. A job may be removing some meanwhile.
func (s *storageRig) hidden() (names []string) {
	must(s.t, filepath.WalkDir(s.dest, func(path string, _ fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) && storageIsStaged(path) {
			return nil
		}
		if err == nil && storageIsStaged(path) {
			names = append(names, strings.TrimPrefix(path, s.dest+"/"))
		}
		return err
	}))
	return names
}

func (s *storageRig) wantNothingStaged() {
	s.t.Helper()
	if staged := s.hidden(); len(staged) > 0 {
		s.t.Fatalf("left behind: %q", staged)
	}
}

// storageWantError checks that an error names a path that ends in suffix, says
// each of texts, and goes on to a remedy.
func storageWantError(r *result, suffix string, texts ...string) {
	r.t.Helper()
	for _, e := range r.ofType("error") {
		_, remedy, _ := strings.Cut(e.Cause, "; ")
		unsaid := slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(e.Cause, text) })
		if e.Path != "" && strings.HasSuffix(e.Path, suffix) && remedy != "" && !unsaid {
			r.want(r.code, e.Path, remedy)
			return
		}
	}
	r.t.Fatalf("no error names %q with %q and a remedy:\n%s", suffix, texts, r.stderr)
}

// storageWantFailedAlone checks that a job failed for one entry only.
func storageWantFailedAlone(r *result, path string, texts ...string) {
	r.t.Helper()
	storageWantError(r.want(3), path, texts...)
	if r.Failed != 1 {
		r.t.Fatalf("%d files failed, want 1:\n%s", r.Failed, r.stderr)
	}
}

// storageGate holds hooks still until it is opened or the test ends.
type storageGate struct {
	t               *testing.T
	reached, opened chan struct{}
	reach, open     func()
}

func newStorageGate(t *testing.T) *storageGate {
	g := &storageGate{t: t, reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.reached) })
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *storageGate) hold() {
	g.reach()
	select {
	case <-g.opened:
	case <-g.t.Context().Done():
	}
}

// await returns once a hook is held, which must be before the job ends.
func (g *storageGate) await(job *process) {
	g.t.Helper()
	select {
	case <-g.reached:
	case <-job.exited:
		g.t.Fatalf("the job ended before it reached the hook:\n%s", job.stderr.String())
	case <-time.After(processLimit):
		g.t.Fatal("the job did not reach the hook")
	}
}

// storageFailing fails one kind of request, where matches says so.
func storageFailing(failing faultfs.Op, errno syscall.Errno, matches func(path string) bool) faultfs.Faults {
	return faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == failing && matches(path) {
			return errno
		}
		return 0
	}}
}

// storageAimed matches the victim, its staged versions and its directory.
func storageAimed(path string) bool { return strings.HasPrefix(path, storageVictimDir) }
