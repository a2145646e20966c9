package remote

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/session"
	"haul/internal/storage/posix"
	"haul/internal/transport/drivers"
	"haul/internal/wire"
	"haul/pipeline"
	"haul/zerocopy"
)

// testServer serves the exports "a" and "b" over loopback. The directory "private" lies next to them.
type testServer struct {
	t        *testing.T
	dir      string
	rights   access.Rights
	pool     *pipeline.Pool
	registry session.Registry
	lanes    net.Addr
	sessions sync.WaitGroup
}

var serverFiles = map[string]string{"a/d/file": "contents", "a/set.visit": "piece\n", "a/piece": "a piece", "b/other": "other", "private/secret": "secret"}

func listenOnLoopback(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func newTestServer(t *testing.T, rights access.Rights) *testServer {
	pool, err := pipeline.NewPool(64 << 20)
	check.Must(t, err)
	s := &testServer{t: t, dir: t.TempDir(), rights: rights, pool: pool}
	for name, contents := range serverFiles {
		check.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o755))
		check.Must(t, os.WriteFile(filepath.Join(s.dir, name), []byte(contents), 0o644))
	}
	listener := listenOnLoopback(t)
	s.lanes = listener.Addr()
	var serving sync.WaitGroup
	serving.Go(func() { s.registry.ServeLanes(t.Context(), listener) })
	t.Cleanup(func() {
		serving.Wait()
		s.sessions.Wait()
		pool.Close()
	})
	return s
}

// controlConn claims the address at which its server takes lanes.
type controlConn struct {
	net.Conn
	lanes net.Addr
}

func (c controlConn) RemoteAddr() net.Addr { return c.lanes }

// dial returns a session that a Site serves.
func (s *testServer) dial() *session.Session {
	t, table := s.t, drivers.New(drivers.Config{})
	listener := listenOnLoopback(t)
	near, err := net.Dial("tcp", listener.Addr().String())
	check.Must(t, err)
	far, err := listener.Accept()
	check.Must(t, err)
	ignore := func(string) {}
	options := session.DialOptions{Routes: []session.Route{{Remote: s.lanes.String()}}, Lanes: 1, Drivers: table, Transport: "tcp", Tuned: ignore, Notice: ignore}
	client, err := session.DialThrough(t.Context(), options, session.Tunnel{
		Control: controlConn{near, s.lanes}, Socket: func(context.Context) *net.TCPConn { return nil },
	})
	check.Must(t, err)

	site := &Site{Pool: s.pool, RDMA: new(zerocopy.Host), Login: access.Login{
		View:  access.View{{Name: "a", Dir: filepath.Join(s.dir, "a"), Rights: s.rights}, {Name: "b", Dir: filepath.Join(s.dir, "b"), Rights: s.rights}},
		Peers: access.Peers{"127.0.0.1/32"},
		Begin: func(context.Context, access.Activity) func(job.Summary, error) { return func(job.Summary, error) {} },
	}}
	site.Host = Host{Registry: &s.registry, Accept: func(stream net.Conn, hello *wire.Hello) (*session.Session, func(), error) {
		return s.registry.Accept(stream, hello, session.Offer{Drivers: table})
	}}
	hello, err := session.ReadHello(far)
	check.Must(t, err)
	served, unregister, err := site.Host.Accept(far, hello)
	check.Must(t, err)
	s.sessions.Go(func() {
		defer unregister()
		_ = site.Serve(t.Context(), served) // The client gets the outcome.
	})
	return client.Session
}

// files waits for the server's sessions to end, and returns its regular files.
func (s *testServer) files() map[string]string {
	s.sessions.Wait()
	files := make(map[string]string)
	check.Must(s.t, fs.WalkDir(os.DirFS(s.dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			var contents []byte
			contents, err = os.ReadFile(filepath.Join(s.dir, name))
			files[name] = string(contents)
		}
		return err
	}))
	return files
}

func specFor(mode job.Mode, source, dest string) *job.Spec {
	return &job.Spec{ID: 1, Mode: mode, Operands: []job.Operand{{Path: source, Name: "name"}}, Dest: dest, Recursive: true, NoFsync: true}
}

// push syncs a local directory that has one file, "new".
func (s *testServer) push(dest string, adjust func(*job.Spec)) error {
	ctx, local := s.t.Context(), s.t.TempDir()
	check.Must(s.t, os.WriteFile(filepath.Join(local, "new"), []byte("new"), 0o644))
	spec := specFor(job.Sync, local, dest)
	adjust(spec)
	source, err := OpenSource(ctx, posix.Local(), spec, nil)
	check.Must(s.t, err)
	defer source.Close()
	_, err = Push(ctx, engine.Job{Spec: spec, Session: s.dial(), Pool: s.pool}, source)
	return err
}

func unchanged(*job.Spec) {}

func (s *testServer) list(path string) (listed string, err error) {
	var names []string
	err = List(s.t.Context(), s.dial(), specFor(job.List, path, ""), nil, func(e *job.Entry) error {
		names = append(names, e.Path)
		return nil
	})
	slices.Sort(names)
	return strings.Join(names, " "), err
}

func (s *testServer) pull(path string) (contents string, err error) {
	ctx, local := s.t.Context(), filepath.Join(s.t.TempDir(), "copy")
	spec := specFor(job.Copy, path, local)
	dest, err := posix.Local().OpenDest(ctx, spec, false)
	check.Must(s.t, err)
	defer dest.Close()
	_, err = Pull(ctx, engine.Job{Spec: spec, Session: s.dial(), Pool: s.pool}, dest, nil)
	data, _ := os.ReadFile(local)
	return string(data), err
}

func (s *testServer) onSet(op job.SetOperation, root, dest string) (states string, err error) {
	spec := specFor(job.Copy, root, dest)
	spec.Operands[0].Name, spec.Sets = ".", &job.Sets{Roots: []string{root}}
	err = OperateOnSets(s.t.Context(), s.dial(), op, spec, func(e job.SetEvent) error {
		states += e.State
		return nil
	})
	return states, err
}

func (s *testServer) removeSource(path string) error {
	ctx, spec := s.t.Context(), specFor(job.Sync, filepath.Join(s.dir, path), "")
	source, err := posix.Local().OpenSource(ctx, spec, nil)
	check.Must(s.t, err)
	defer source.Close()
	proofs := func(visit func(string, uint64) error) error { return visit("file", source.Stat(ctx, "file").Version()) }
	return RemoveSources(ctx, s.dial(), specFor(job.Sync, path, ""), nil, proofs, func(job.SetEvent) error { return nil })
}

// findMarker has a marker kept in a directory, and asks whether the same directory, as a source, sees it.
func (s *testServer) findMarker(path string) (result string, err error) {
	ctx, spec := s.t.Context(), specFor(job.Sync, path, path)
	var searchErr error
	err = Mark(ctx, s.dial(), spec, func(marker job.Marker) error {
		searchErr = Search(ctx, s.dial(), spec, &job.Search{Markers: []job.Marker{marker}}, func(found *job.Found) error {
			if len(found.Shared) > 0 {
				result = "found"
			}
			return nil
		})
		return nil
	})
	return result, cmp.Or(err, searchErr)
}

// copyBetweenSessions has one session grant its end of a job, and the other dial that as its peer.
func (s *testServer) copyBetweenSessions(source, dest string) error {
	ctx, spec := s.t.Context(), *specFor(job.Sync, source, dest)
	return RequestGrant(ctx, s.dial(), wire.Request{Spec: spec}, nil, func(grant wire.Grant) error {
		peer := &wire.Peer{Grant: grant, Addresses: []string{s.lanes.String()}, Transport: "tcp"}
		outcome, err := RunThirdParty(ctx, s.dial(), wire.Request{Spec: spec, Push: true, Peer: peer}, nil, func(job.Event) {})
		if err == nil && outcome.Error != nil {
			return outcome.Error
		}
		return err
	})
}

func (s *testServer) measure(kind wire.MeasureKind, dir string) (result string, err error) {
	answer, err := Measure(s.t.Context(), s.dial(), wire.Measure{Kind: kind, Duration: time.Millisecond}, dir)
	if err == nil && (answer.Write > 0 || answer.Host.Descriptors > 0) {
		result = "measured"
	}
	return result, err
}

func (s *testServer) measureLink(push bool) error {
	client := s.dial()
	return MeasureLink(s.t.Context(), engine.Job{Session: client, Pool: s.pool}, push, 10<<20, func(ctx context.Context) error {
		for own, peer := client.Totals(); own.Received+peer.Received < 1<<20 && ctx.Err() == nil; own, peer = client.Totals() {
			time.Sleep(time.Millisecond)
		}
		return context.Cause(ctx)
	})
}

func TestEachKindOfRequestWorksWithItsRightsAndNotWithFewer(t *testing.T) {
	const read, write, remove = access.Read, access.Write, access.Delete
	type changes = map[string]string // A file with no contents is gone.
	for name, c := range map[string]struct {
		rights  access.Rights
		run     func(*testServer) (string, error)
		result  string
		changes changes
	}{
		"list": {read, func(s *testServer) (string, error) { return s.list("a/d") }, ". file", nil},
		"pull": {read, func(s *testServer) (string, error) { return s.pull("a/d/file") }, "contents", nil},
		"push": {write, func(s *testServer) (string, error) { return "", s.push("b", unchanged) }, "", changes{"b/new": "new"}},
		"push and delete": {write | remove, func(s *testServer) (string, error) {
			return "", s.push("b", func(spec *job.Spec) { spec.Delete, spec.MaxDelete = true, new(int64(1)) })
		}, "", changes{"b/new": "new", "b/other": ""}},
		"set check": {read, func(s *testServer) (string, error) { return s.onSet(job.InspectSets, "a/set.visit", "") }, "presentpresent", nil},
		"set rm": {read | remove, func(s *testServer) (string, error) { return s.onSet(job.RemoveSets, "a/set.visit", "") }, "",
			changes{"a/set.visit": "", "a/piece": ""}},
		"set mv": {access.AllRights, func(s *testServer) (string, error) { return s.onSet(job.MoveSets, "a/set.visit", "a/d/") }, "",
			changes{"a/set.visit": "", "a/piece": "", "a/d/set.visit": "piece\n", "a/d/piece": "a piece"}},
		"remove sources": {read | remove, func(s *testServer) (string, error) { return "", s.removeSource("a/d") }, "", changes{"a/d/file": ""}},
		"watch": {read, func(s *testServer) (string, error) {
			_, err := Watch(s.t.Context(), s.dial(), specFor(job.Sync, "a/d", ""), nil, wire.Watch{Known: 1})
			return "", err
		}, "", nil},
		"check overlap":   {read | write, func(s *testServer) (string, error) { return s.findMarker("a/d") }, "found", nil},
		"third party":     {read | write, func(s *testServer) (string, error) { return "", s.copyBetweenSessions("a/d", "b") }, "", changes{"b/file": "contents"}},
		"measure storage": {write, func(s *testServer) (string, error) { return s.measure(wire.MeasureStorage, "b") }, "measured", nil},
		"measure host":    {0, func(s *testServer) (string, error) { return s.measure(wire.MeasureHost, "") }, "measured", nil},
		"measure link":    {0, func(s *testServer) (string, error) { return "", errors.Join(s.measureLink(true), s.measureLink(false)) }, "", nil},
	} {
		t.Run(name, func(t *testing.T) {
			for _, right := range []access.Rights{read, write, remove} {
				if c.rights&right == 0 {
					continue
				}
				s := newTestServer(t, access.AllRights&^right)
				_, err := c.run(s)
				check.Error(t, err, job.ErrRefused)
				if got := s.files(); !maps.Equal(got, serverFiles) {
					t.Errorf("without the right to %v, the files became %v", right, got)
				}
			}
			s := newTestServer(t, c.rights)
			result, err := c.run(s)
			check.Must(t, err)
			want := maps.Clone(serverFiles)
			maps.Copy(want, c.changes)
			maps.DeleteFunc(want, func(_, contents string) bool { return contents == "" })
			if got := s.files(); result != c.result || !maps.Equal(got, want) {
				t.Errorf("the result is %q and the files are %v, want %q and %v", result, got, c.result, want)
			}
		})
	}
}

func TestNoRequestLeavesItsExport(t *testing.T) {
	s := newTestServer(t, access.AllRights)
	check.Must(t, os.Symlink("../private", filepath.Join(s.dir, "a/link")))
	for _, outside := range []string{"private", "a/../private", "a/link/.", filepath.Join(s.dir, "private")} {
		listed, listErr := s.list(outside)
		contents, pullErr := s.pull(outside + "/secret")
		_, measureErr := s.measure(wire.MeasureStorage, outside)
		_, moveErr := s.onSet(job.MoveSets, "a/set.visit", outside+"/")
		errs := []error{listErr, pullErr, measureErr, moveErr, s.push(outside, unchanged), s.copyBetweenSessions(outside, "b")}
		if slices.Contains(errs, nil) || listed+contents != "" {
			t.Errorf("%s: got %q, and the errors %v", outside, listed+contents, errs)
		}
	}
	_, err := s.onSet(job.MoveSets, "a/set.visit", "b/")
	check.Error(t, err, job.ErrUsage, "different exports")
	check.Error(t, s.push("a", func(spec *job.Spec) { spec.Backup = &job.Backup{Dir: "/b/old"} }), job.ErrUsage, "another export")
	if got := s.files(); !maps.Equal(got, serverFiles) {
		t.Errorf("the files became %v", got)
	}
}

func TestTheTopListsTheExports(t *testing.T) {
	listed, err := newTestServer(t, access.Read).list(".")
	check.Must(t, err)
	if want := ". a a/d a/d/file a/piece a/set.visit b b/other"; listed != want {
		t.Errorf("got %q, want %q", listed, want)
	}
}
