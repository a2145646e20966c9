package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

// A gateway serves a directory, and returns its location and the way to run a client that may log in there.
type gateway func(t *testing.T, dir string) (location string, client launcher)

// gateways are servers that take no request about markers.
var gateways = map[string]gateway{
	"release": func(t *testing.T, dir string) (string, launcher) {
		s := serve(t, released(t), dir)
		return s.url(""), s.client(direct)
	},
	"ftp":           func(t *testing.T, dir string) (string, launcher) { return ftpGateway(t, direct, dir) },
	"release's ftp": func(t *testing.T, dir string) (string, launcher) { return ftpGateway(t, released(t), dir) },
}

func ftpGateway(t *testing.T, server launcher, dir string) (location string, client launcher) {
	s := serve(t, server, dir, "--allow-clear-ftp")
	password, err := direct("token", "ftp", "--token-file", s.tokenFile).Output()
	must(t, err)
	passwordFile := tempDir(t) + "/password"
	must(t, os.WriteFile(passwordFile, password, 0o600))
	return "ftp://haul@" + s.address + "/", func(args ...string) *exec.Cmd { return direct(append(args, "--password-file", passwordFile)...) }
}

func eachGateway(t *testing.T, name string, test func(t *testing.T, open gateway)) {
	for gatewayName, open := range gateways {
		t.Run(gatewayName+"/"+name, func(t *testing.T) {
			t.Parallel()
			test(t, open)
		})
	}
}

// writeTwoSourcePlan writes a plan that mirrors the source "one" into a location, and another source elsewhere.
func writeTwoSourcePlan(t *testing.T, tree, mirror, other string, deletes bool) (plan string) {
	write(t, tree+"/plan.toml", fmt.Appendf(nil, `
sources.one = { path = "one", delete = %v, sites = ["far"] }
sources.other = { path = %q, sites = ["near"] }
sites.far.destinations = [%q]
sites.near.destinations = [%q]
`, deletes, other, mirror, tempDir(t)))
	return tree + "/plan.toml"
}

func wantNoMarkers(t *testing.T, tree string) {
	t.Helper()
	for name := range snapshot(t, tree, false) {
		if strings.Contains(name, ".haul-") {
			t.Errorf("%s is left", name)
		}
	}
}

func TestAPlanFindsAnotherSourceThroughAnyServer(t *testing.T) {
	t.Parallel()
	// The server shows the directory served. A location that begins with "@" lies on it, and the others are local.
	for name, c := range map[string]struct {
		served, mirror, other string
		deletes, apart        bool
	}{
		"the served copy holds the source":     {served: ".", mirror: "@mirror", other: "mirror/one/sub", deletes: true},
		"it would only replace the source":     {served: ".", mirror: "@mirror", other: "mirror/one/sub"},
		"the source holds the served copy":     {served: "mirror", mirror: "@", other: "mirror", deletes: true},
		"the copy holds the served source":     {served: ".", mirror: "mirror", other: "@mirror/one/sub", deletes: true},
		"the copy holds the server's top":      {served: "mirror/one/sub", mirror: "mirror", other: "@", deletes: true},
		"the served copy resembles the source": {served: ".", mirror: "@mirror", other: "twin", deletes: true, apart: true},
		"the copy resembles the served source": {served: ".", mirror: "mirror", other: "@twin", deletes: true, apart: true},
	} {
		eachGateway(t, name, func(t *testing.T, open gateway) {
			tree := tempDir(t)
			files := map[string]string{"one/sub/f": "new", "mirror/one/sub/f": "precious", "mirror/one/sub/g": "too", "twin/f": "precious", "twin/g": "too"}
			writeTree(t, tree, files)
			location, client := open(t, tree+"/"+c.served)
			plan := writeTwoSourcePlan(t, tree, strings.Replace(c.mirror, "@", location, 1), strings.Replace(c.other, "@", location, 1), c.deletes)
			r := run(t, client, "replicate", plan)
			if c.apart {
				r.want(0)
				wantContents(t, tree+"/one", tree+"/mirror/one")
			} else {
				wantTree(t, tree, files)
				r.want(2, "overlaps", "the source other")
			}
			wantNoMarkers(t, tree)
		})
	}
}

// Neither end takes a marker here, so only their listings can tell them apart.
func TestAPlanBetweenReleasedServersReplacesNothingThatMayBeASource(t *testing.T) {
	t.Parallel()
	for other, code := range map[string]int{"mirror/one/sub": 3, "apart": 0} {
		tree := tempDir(t)
		files := map[string]string{"one/sub/f": "new", "one/added": "added", "mirror/one/sub/f": "precious", "apart/f": "other"}
		writeTree(t, tree, files)
		a, b := serve(t, released(t), tree), serve(t, released(t), tree)
		r := run(t, a.client(b.client(direct)), "replicate", writeTwoSourcePlan(t, tree, a.url("mirror"), b.url(other), true)).want(code)
		if code == 0 {
			wantContents(t, tree+"/one", tree+"/mirror/one")
			continue
		}
		r.want(3, "nothing was deleted or replaced", "neither takes a marker")
		wantTree(t, tree, files)
		wantTree(t, tree, map[string]string{"mirror/one/added": "added"})
	}
}

func TestAPlanReplacesNothingWhileAnotherSourceIsDown(t *testing.T) {
	t.Parallel()
	tree := tempDir(t)
	files := map[string]string{
		"one/sub/f": "new", "one/sub/g/inner": "new", "one/sub/set.visit": "f\n", "one/added": "added",
		"mirror/one/sub/f": "precious", "mirror/one/sub/g": "in the way of a directory",
	}
	writeTree(t, tree, files)
	s := serve(t, direct, tree)
	plan := writeTwoSourcePlan(t, tree, "mirror", s.url("mirror/one/sub"), false)
	s.stop()
	run(t, s.client(direct), "replicate", plan).want(3, "nothing was deleted or replaced")
	wantTree(t, tree, files)
	wantTree(t, tree, map[string]string{"mirror/one/added": "added"})
	if _, err := os.Stat(tree + "/mirror/one/sub/set.visit"); err == nil {
		t.Error("a new root stands over an old member")
	}
}

func TestAJobFindsItsSourceThroughAnyServer(t *testing.T) {
	t.Parallel()
	// The server shows a view, so inode numbers reveal nothing. A location that begins with "@" lies on it.
	for name, c := range map[string]struct {
		served, from, to string
		apart            bool
	}{
		"a push into what holds the source":   {served: ".", from: "/top/in", to: "@top"},
		"a push into the source":              {served: "top/in", from: "/top", to: "@"},
		"a pull into what holds the source":   {served: "top/in", from: "@", to: "/top"},
		"a pull into the source":              {served: ".", from: "@top", to: "/top/in"},
		"a push over what resembles a source": {served: ".", from: "/twin", to: "@top", apart: true},
		"a pull over what resembles a source": {served: ".", from: "@twin", to: "/top", apart: true},
	} {
		eachGateway(t, name, func(t *testing.T, open gateway) {
			tree := tempDir(t)
			files := map[string]string{"top/in/f": "only copy", "top/in/g": "another", "twin/f": "only copy", "twin/g": "another"}
			writeTree(t, tree, files)
			location, client := open(t, fuseView(t, tree+"/"+c.served))
			locate := func(text string) string {
				if below, served := strings.CutPrefix(text, "@"); served {
					return location + below
				}
				return tree + text
			}
			r := run(t, client, "sync", "--delete", locate(c.from), locate(c.to))
			if c.apart {
				r.want(0)
				wantContents(t, tree+"/twin", tree+"/top")
			} else {
				wantTree(t, tree, files)
				r.want(2, "one lies inside the other")
			}
		})
	}
}

func TestNothingIsDrainedIntoItselfThroughTheRelease(t *testing.T) {
	t.Parallel()
	for _, r := range []route{push, pull} {
		tree, files := tempDir(t), map[string]string{"f": "only copy"}
		writeTree(t, tree, files)
		l := r.connectMixed(t, direct, released(t), tree, fuseView(t, tree))
		l.sync("--remove-source-files", "--overwrite").want(2, "one lies inside the other")
		for _, to := range []string{l.to, l.to + "f"} {
			l.run("cp", "--remove-source-files", "--overwrite", l.from+"f", to).want(2, "one lies inside the other")
		}
		wantTree(t, tree, files)
	}
}

var takesNoMarker = faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
	if op == faultfs.OpMkdir && strings.Contains(path, ".haul-") {
		return syscall.EPERM
	}
	return 0
}}

func TestAJobWithoutMarkersOverwritesOnlyWhatIsApart(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(t *testing.T, source, dest string) *link{
		"a destination that takes none": func(t *testing.T, source, dest string) *link {
			return push.connectMixed(t, direct, direct, source, faultfs.Mount(t, dest, takesNoMarker))
		},
		"a released source": func(t *testing.T, source, dest string) *link {
			return pull.connectMixed(t, direct, released(t), fuseView(t, source), dest)
		},
		"a released source that dials": func(t *testing.T, source, dest string) *link {
			return pairOf(t, serve(t, released(t), fuseView(t, source), peerFlags...), serve(t, direct, dest), direct)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree := tempDir(t)
			files := map[string]string{"top/in/f": "only copy", "top/in/in/f": "other", "apart/in/f": "old", "apart/extra": "old"}
			writeTree(t, tree, files)
			connect(t, tree+"/top/in", tree+"/top").sync().want(2, "one lies inside the other")
			wantTree(t, tree, files)
			connect(t, tree+"/top/in", tree+"/apart").sync("--delete").want(0)
			copied := tempDir(t)
			writeTree(t, copied, map[string]string{"f": "only copy", "in/f": "other"})
			wantContents(t, copied, tree+"/apart")
		})
	}
}

// A shard runs its passes again once the ends have been compared, and must then be the whole job still.
func TestShardsDeleteOppositeAReleasedServer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		push bool
		old  map[string]string
	}{
		"a pull stops in its first pass": {old: map[string]string{"a": "old", "b": "old", "c": "old", "extra": "old"}},
		"a pull stops in its last pass":  {old: map[string]string{"extra": "old"}},
		"a push":                         {push: true, old: map[string]string{"a": "old", "extra": "old"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			writeTree(t, source, map[string]string{"a": "first", "b": "second", "c": "third"})
			writeTree(t, dest, c.old)
			served, from, to := source, "@", dest
			if c.push {
				served, from, to = dest, source, "@"
			}
			location, client := gateways["release"](t, served)
			at := strings.NewReplacer("@", location).Replace
			var shards []*process
			for _, shard := range []string{"0/2", "1/2"} {
				shards = append(shards, start(t, client("sync", at(from), at(to), "--delete", "--max-delete=1", "--job=test", "--shard="+shard)))
			}
			for _, shard := range shards {
				shard.wait().want(0)
			}
			wantContents(t, source, dest)
			wantNoMarkers(t, dest)
		})
	}
}

// writeOnly serves a directory to a token that may not list it.
func writeOnly(t *testing.T, haul launcher, dir string) (location string, client launcher) {
	s, token := serve(t, haul, dir), tempDir(t)+"/token"
	write(t, token, []byte(printed(t, haul("token", "new", "--token-file", s.tokenFile, "--rights", "write"))))
	return s.url(""), (&server{tokenFile: token}).client(direct)
}

func TestNoCopyOverwritesItsSourceWhereNoMarkerCanBeLeft(t *testing.T) {
	t.Parallel()
	destinations := map[string]gateway{
		"release, write-only, no view": func(t *testing.T, dir string) (string, launcher) { return writeOnly(t, released(t), dir) },
		"release":                      func(t *testing.T, dir string) (string, launcher) { return gateways["release"](t, fuseView(t, dir)) },
		"release, write-only": func(t *testing.T, dir string) (string, launcher) {
			return writeOnly(t, released(t), fuseView(t, dir))
		},
		"no marker, write-only": func(t *testing.T, dir string) (string, launcher) {
			return writeOnly(t, direct, faultfs.Mount(t, dir, takesNoMarker))
		},
	}
	files := map[string]string{"top/f": "outer", "top/in/f": "only copy", "top/in/in/f": "innermost one", "top/set.visit": "f\nin/f\n", "links/other": "x", "followed/f": "one more"}
	// The job goes to the directory "to", which harms its source, and then to a copy of that, which must change the file "changed".
	jobs := []struct{ args, to, changed string }{
		{"sync @top", "top/in", "f"},
		{"sync @top/in", "top", "in/f"},
		{"sync --files-from @list @top", "top/in", "f"},
		{"sync --files-from @list @top/in", "top", "in/f"},
		{"cp --set @top/set.visit", "top/in", "f"},
		{"cp -r @top/f @top/in", "top/in", "f"},
		{"cp @links/f", "top", "f"},
		{"sync @links", "top", "f"},
		{"sync -L @followed", "top", "f"},
	}
	for name, open := range destinations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree := tempDir(t)
			writeTree(t, tree, files)
			write(t, tree+"/list", []byte("f\nin/f\n"))
			must(t, os.Symlink("../top/f", tree+"/links/f"))
			must(t, os.Symlink("../followed", tree+"/links/followed"))
			must(t, os.Symlink("/dev/null", tree+"/links/null"))
			must(t, os.Symlink("../gone", tree+"/links/gone"))
			must(t, os.Symlink("../top/f", tree+"/followed/link"))
			for i := range jobs {
				writeTree(t, fmt.Sprint(tree, "/copy", i), map[string]string{"f": "old", "in/f": "old too"})
			}
			location, client := open(t, tree)
			for i, j := range jobs {
				args := strings.Fields(strings.ReplaceAll(j.args, "@", tree+"/"))
				if got := run(t, client, append(args, location+j.to+"/")...); got.code == 0 {
					t.Errorf("%s into %s has succeeded", j.args, j.to)
				}
				wantTree(t, tree, files)
				run(t, client, append(args, fmt.Sprint(location, "copy", i, "/"))...).want(0)
				if text, _ := os.ReadFile(fmt.Sprint(tree, "/copy", i, "/", j.changed)); strings.HasPrefix(string(text), "old") {
					t.Errorf("%s has not replaced %s", j.args, j.changed)
				}
			}
			run(t, client, "cp", tree+"/top/f", tree+"/top/in/f", location+"top/in/") // It fails at least for the second of one name.
			wantTree(t, tree, files)
		})
	}
}

func TestChosenFilesFromTheReleaseOverwriteOnlyWhatIsApart(t *testing.T) {
	t.Parallel()
	tree, files := tempDir(t), map[string]string{"top/f": "outer", "top/in/f": "only copy", "top/set.visit": "f\nin/f\n", "list": "f\nin/f\n"}
	writeTree(t, tree, files)
	location, client := gateways["release"](t, fuseView(t, tree))
	for _, args := range [][]string{{"sync", "--files-from", tree + "/list", location + "top"}, {"cp", "--set", location + "top/set.visit"}} {
		run(t, client, append(args, tree+"/top/in")...).want(2, "one lies inside the other")
		wantTree(t, tree, files)
		apart := tempDir(t)
		writeTree(t, apart, map[string]string{"f": "only copy", "in/f": "old"})
		run(t, client, append(args, apart)...).want(0)
		wantTree(t, apart, map[string]string{"f": "outer", "in/f": "only copy"})
	}
}

func TestAnUploadToADropBoxDoesNotOverwriteItsSource(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{renamesOver: true, answer: refusing("MLSD", "MKD")})
	files := map[string]string{"in/f": "only copy", "in/in/f": "other"}
	writeTree(t, f.far, files)
	if got := f.run("sync", f.far+"/in", f.url("")); got.code == 0 {
		t.Error("the job has succeeded")
	}
	wantTree(t, f.far, files)
	writeTree(t, f.near, map[string]string{"in/f": "newer", "in/in/f": "newer too"})
	f.run("sync", f.near, f.url("")).want(0)
	wantContents(t, f.near, f.far)
}

func TestTwoReleasedServersDrainOnlyWhatHasDiffered(t *testing.T) {
	t.Parallel()
	tree, files := tempDir(t), map[string]string{"dir/f": "only copy"}
	writeTree(t, tree, files)
	l := pairOf(t, serve(t, released(t), tree, peerFlags...), serve(t, released(t), fuseView(t, tree)), direct)
	for _, c := range []struct{ command, from, itself, apart, arrived string }{
		{"sync", "dir", "dir", "a", "a/f"},
		{"cp", "dir/f", "dir/", "b/", "b/f"},
		{"cp", "dir/f", "dir/f", "renamed", "renamed"},
	} {
		writeTree(t, tree, files)
		l.run(c.command, "--remove-source-files", "--overwrite", l.from+c.from, l.to+c.itself).want(1, "neither takes a marker", "upgrade")
		wantTree(t, tree, files)
		l.run(c.command, "--remove-source-files", "--overwrite", l.from+c.from, l.to+c.apart).want(0)
		wantDrained(t, tree+"/dir", tree+"/"+c.arrived, "only copy")
	}
}
