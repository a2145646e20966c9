package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/wire"
)

// fence is a directory for haul to work in, beside one that it must not notice.
// Inside are symlinks to the outside, which holds the file "victim".
type fence struct{ inside, outside string }

// newFence fails the test at its end if anything outside was opened or changed.
func newFence(t *testing.T) fence {
	t.Helper()
	top := tempDir(t)
	f := fence{filepath.Join(top, "inside"), filepath.Join(top, "inside-not")}
	write(t, filepath.Join(f.outside, "victim"), []byte("not for peers"))
	write(t, filepath.Join(f.inside, "sub", "own"), []byte("for peers"))
	for name, target := range map[string]string{
		"relative": "../inside-not",
		"absolute": f.outside,
		"winding":  "sub/../../inside-not",
		"prefixed": f.inside + "/../inside-not",
		"chained":  "relative",
		"to-file":  "../inside-not/victim",
		"dangling": "../inside-not/new",
	} {
		must(t, os.Symlink(target, filepath.Join(f.inside, name)))
	}
	before := snapshot(t, f.outside, true)

	events, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must(t, err)
	t.Cleanup(func() {
		defer func() { _ = unix.Close(events) }()
		buf := make([]byte, 4096)
		if n, _ := unix.Read(events, buf); n > 0 {
			t.Errorf("the outside was touched: inotify reports %q", buf[:min(n, 128)])
		}
		wantSnapshot(t, snapshot(t, f.outside, true), before)
	})
	// A close may come late, from a child that another test forked during the setup.
	const anyUse = unix.IN_ALL_EVENTS &^ unix.IN_CLOSE
	for path, mask := range map[string]uint32{
		top:                                unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE,
		f.outside:                          anyUse,
		filepath.Join(f.outside, "victim"): anyUse,
	} {
		_, err := unix.InotifyAddWatch(events, path, mask)
		must(t, err)
	}
	return f
}

// waysOut are the paths from inside to the directory outside.
func (f fence) waysOut() []string {
	return []string{"../inside-not", "sub/../../inside-not", f.outside, "relative", "absolute", "winding", "prefixed", "chained"}
}

func TestServerRefusesOperandsThatLeadOut(t *testing.T) {
	t.Parallel()
	f := newFence(t)
	s := serve(t, direct, f.inside)
	before := snapshot(t, f.inside, true)
	pull := func(mode job.Mode, path string, follow bool) peerOutcome {
		spec := job.Spec{ID: 1, Mode: mode, Operands: []job.Operand{{Path: path, Name: "name"}}, Recursive: true, Follow: follow}
		return mockLogin(t, s).request(wire.Request{Spec: spec}).outcome()
	}
	if o := pull(job.Sync, "sub", false); o.code != "" || len(o.entries) != 2 {
		t.Fatalf("pulling what is inside gave %+v", o)
	}
	for _, way := range f.waysOut() {
		t.Log(way)
		for _, mode := range []job.Mode{job.Copy, job.Verify, job.List} {
			pull(mode, way+"/", false).want(t, job.ErrRefused, way)
			pull(mode, way+"/victim", true).want(t, job.ErrRefused, way)
			// The answer must not tell what exists out there.
			pull(mode, way+"/missing", false).want(t, job.ErrRefused, way)
		}
		for _, dest := range []string{way, way + "/", way + "/new/deep"} {
			request := syncRequest(dest)
			request.Spec.Delete = true
			mockLogin(t, s).request(request).say(senderFrames(t, peerFile("planted"))).outcome().want(t, job.ErrRefused, way)
		}
		request := syncRequest("sub")
		request.Spec.Mode, request.Spec.Operands[0].Name = job.Copy, "../"+way
		mockLogin(t, s).request(request).outcome().want(t, job.ErrRefused, "single element")
	}
	wantSnapshot(t, snapshot(t, f.inside, true), before)
}

func TestServerListsNothingOutsideForChosenNames(t *testing.T) {
	t.Parallel()
	f := newFence(t)
	s := serve(t, direct, f.inside)
	for _, way := range f.waysOut() {
		for _, follow := range []bool{false, true} {
			spec := job.Spec{ID: 1, Mode: job.Sync, Operands: []job.Operand{{Path: ".", Name: "."}}, Recursive: true, Follow: follow, Selected: true}
			names := &wire.Names{Paths: []string{way + "/victim", "sub/own"}, Final: true}
			o := mockLogin(t, s).request(wire.Request{Spec: spec}).say(framed(t, &wire.Message{Names: names})).outcome()
			files := slices.DeleteFunc(slices.Clone(o.entries), func(e job.Entry) bool { return e.Kind != job.File })
			malformed := o.code != "" && !job.ValidPath(way)
			if !malformed && (len(files) != 1 || files[0].Path != "sub/own") {
				t.Errorf("by way of %s, the server answered %+v", way, o)
			}
		}
	}
}

func TestRealClientGetsNoFurtherThanAMock(t *testing.T) {
	t.Parallel()
	f, own := newFence(t), tempDir(t)
	s := serve(t, direct, f.inside)
	launch := s.client(direct)

	run(t, launch, "sync", "--copy-links", s.url(""), own).want(3, "leads out of the served directory")
	want := tempDir(t)
	write(t, filepath.Join(want, "sub", "own"), []byte("for peers"))
	wantContents(t, want, own)

	for _, name := range []string{"to-file", "dangling", "relative/victim", "absolute/"} {
		run(t, launch, "cp", "--copy-links", s.url(name), own).want(5, "leads out")
		run(t, launch, "cp", filepath.Join(own, "sub", "own"), s.url(name)).want(5, "leads out")
	}
	wantContents(t, want, own)
}

// hostileList is a sender's entries below ".", and what must come of them.
type hostileList struct {
	entries func(f fence) []job.Entry
	refused bool
	// failed says that an entry fails alone, or that the job does.
	failed bool
	// regular is a name that must end as an empty file inside.
	regular string
}

func hostileLists() map[string]hostileList {
	just := func(entries ...job.Entry) func(fence) []job.Entry {
		return func(fence) []job.Entry { return entries }
	}
	linked := func(to string) job.Entry { return job.Entry{Path: "hard", Mode: 0o666, Linked: true, LinkTo: to} }
	return map[string]hostileList{
		"an honest file":   {entries: just(peerDir("new"), peerFile("new/file")), regular: "new/file"},
		"dot dot":          {entries: just(peerDir(".."), peerFile("../planted")), refused: true},
		"dot dot within":   {entries: just(peerDir("sub"), peerFile("sub/../../inside-not/victim")), refused: true},
		"a NUL":            {entries: just(peerDir("..\x00"), peerFile("..\x00/planted")), refused: true},
		"an absolute name": {entries: func(f fence) []job.Entry { return []job.Entry{peerFile(f.outside + "/victim")} }, refused: true},

		"through an old symlink": {entries: just(peerFile("relative/victim")), refused: true},
		"through a new symlink":  {entries: just(peerSymlink("new", "../inside-not"), peerFile("new/victim")), refused: true},
		"a symlink, then a directory of its name": {
			entries: just(peerSymlink("new", "../inside-not"), peerDir("new"), peerFile("new/victim")), refused: true,
		},
		"a directory, then a symlink of its name": {
			entries: just(peerDir("new"), peerSymlink("new", "../inside-not"), peerFile("new/victim")), failed: true, regular: "new/victim",
		},
		"the top as a symlink":            {entries: just(peerSymlink(".", "inside-not"), peerFile("victim")), refused: true},
		"a directory over an old symlink": {entries: just(peerDir("absolute"), peerFile("absolute/victim")), regular: "absolute/victim"},
		"a file over an old symlink":      {entries: just(peerFile("to-file"), peerFile("dangling")), regular: "to-file"},

		"a hard link by dot dot":        {entries: just(linked("../inside-not/victim")), failed: true},
		"a hard link through a symlink": {entries: just(linked("relative/victim")), regular: "hard"},
		"a hard link to a symlink": {
			entries: just(job.Entry{Path: "to-file", Kind: job.Symlink, Target: "../inside-not/victim", Linked: true}, linked("to-file")),
			regular: "hard",
		},
	}
}

func (h hostileList) wantInside(t *testing.T, f fence) {
	t.Helper()
	if h.regular == "" {
		return
	}
	if got := snapshot(t, f.inside, false)[h.regular]; !strings.HasPrefix(got, "---------- 0 bytes") {
		t.Errorf("%s is [%s], want an empty file", h.regular, got)
	}
}

func TestServerConfinesAClientsList(t *testing.T) {
	t.Parallel()
	for name, h := range hostileLists() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFence(t)
			s := serve(t, direct, f.inside)
			request := syncRequest(".")
			request.Spec.Delete = true
			o := mockLogin(t, s).request(request).say(senderFrames(t, h.entries(f)...)).outcome()
			if refused, failed := o.code == job.ErrRefused, o.code == job.ErrFailed || o.summary.Failed > 0; refused != h.refused || failed != h.failed {
				t.Errorf("the server answered %+v, want refused %t and failed %t", o, h.refused, h.failed)
			}
			h.wantInside(t, f)
			run(t, s.client(direct), "ls", s.url("")).want(0)
		})
	}
}

func TestClientConfinesAServersList(t *testing.T) {
	t.Parallel()
	for name, h := range hostileLists() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFence(t)
			url, launch := mockServer{reply: senderFrames(t, h.entries(f)...)}.start(t)
			r := run(t, launch, "sync", "--delete", url, f.inside)
			switch {
			case h.refused:
				r.want(5, "the peer sent", "unmodified haul")
			case !h.failed:
				r.want(0)
			case r.code != 1:
				r.want(3)
			}
			h.wantInside(t, f)
		})
	}
}
