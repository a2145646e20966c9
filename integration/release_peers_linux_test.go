package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"haul/internal/lab"
)

// mixedTree returns a directory with two sets and an entry of each kind.
func mixedTree(t *testing.T) string {
	dir := mirrorDir{t, tempDir(t)}
	newOutput(1, 3, false).save(t, dir.top)
	write(t, filepath.Join(dir.top, "data/large"), append(randomBytes(1, 2<<20), make([]byte, 1<<20)...))
	dir.file("empty", "")
	dir.file("data/odd\n\xffname", "text")
	dir.mkdir("data/vacant")
	dir.symlink("data/pointer", "large")
	dir.hardLink("data/other name", "empty")
	return dir.top
}

func TestTheReleaseCopiesWithToday(t *testing.T) {
	t.Parallel()
	eachMix(t, func(t *testing.T, client, server launcher) {
		eachRemoteRoute(t, func(t *testing.T, r route) {
			source, dest := mixedTree(t), tempDir(t)
			l := r.connectMixed(t, client, server, source, dest)
			if first := l.sync().want(0); !first.Verified || !first.Durable {
				t.Errorf("the summary is %+v", first.line)
			}
			wantMirror(t, source, dest)
			if rerun := l.sync("--checksum").want(0); rerun.BytesSent != 0 {
				t.Errorf("a rerun sent %d bytes", rerun.BytesSent)
			}
			l.run("verify", l.from, l.to).want(0)

			newOutput(2, 2, false).save(t, source)
			write(t, filepath.Join(source, "data/large"), randomBytes(1, 2<<20+100))
			l.run("verify", l.from, l.to).want(7)
			if update := l.sync("--delete", "--delta", "--compress", "--transport=quic").want(0); update.BytesSent > 1<<20 {
				t.Errorf("the delta sent %d bytes", update.BytesSent)
			}
			wantMirror(t, source, dest)

			l.run("cp", "--set", l.from+"dump.root", l.to+"set/").want(0)
			wantContents(t, source+"/dump", dest+"/set/dump")
			must(t, os.Remove(source+"/step0/p1.vtu"))
			l.run("cp", "--set", l.from+"flow.pvd", l.to+"set/").want(7)
			l.run("cp", l.from+"missing", l.to).want(6)
		})
	})
}

func TestTheReleaseAnswersAndAsksLikeToday(t *testing.T) {
	t.Parallel()
	eachMix(t, func(t *testing.T, client, server launcher) {
		s := serve(t, server, mixedTree(t))
		client = s.client(client)
		for _, c := range []struct{ command, path string }{{"ls -r", ""}, {"sum", ""}, {"set ls", "flow.pvd"}} {
			words := strings.Fields(c.command)
			far := printed(t, client(append(words, s.url(c.path))...))
			near := printed(t, client(append(words, filepath.Join(s.dir, c.path))...))
			if far != strings.ReplaceAll(near, s.dir+"/", "") {
				t.Errorf("%s prints for the server:\n%s\nand for its directory:\n%s", c.command, far, near)
			}
		}
		run(t, client, "ls", "--sets", s.url("")).want(0)
		run(t, client, "set", "mv", s.url("dump.root"), s.url("moved/")).want(0)
		run(t, client, "set", "check", s.url("moved/dump.root")).want(0)
		run(t, client, "set", "rm", s.url("moved/dump.root")).want(0)
		run(t, client, "set", "check", s.url("moved/dump.root")).want(6)
		run(t, client, "clean", s.url("")).want(0)
	})
}

func TestTheReleaseMeasuresStorageWithToday(t *testing.T) {
	t.Parallel()
	eachMix(t, func(t *testing.T, client, server launcher) {
		s := serve(t, server, tempDir(t))
		out := printed(t, s.client(client)("perf", "--time=10ms", "--transport=tcp", "--dir", tempDir(t), s.url("")))
		if !regexp.MustCompile(`(?m)^Storage at the server .*: writes [\d.]+ .?B/s, reads [\d.]+ .?B/s$`).MatchString(out) {
			t.Errorf("the server's rates are missing, or come with a method:\n%s", out)
		}
	})
}

func TestTheReleaseWorksThroughSSH(t *testing.T) {
	t.Parallel()
	eachMix(t, func(t *testing.T, client, server launcher) {
		r, source, dest, back := newSSHRig(t, lab.SSHDOptions{}), mixedTree(t), tempDir(t), tempDir(t)
		r.near = client
		farEnd := "--remote-haul=" + server().Path
		r.run("sync", farEnd, source, farHost+dest).want(0)
		r.run("sync", farEnd, farHost+dest, back).want(0)
		wantMirror(t, source, back)
	})
}

func TestTheReleaseCopiesBetweenServers(t *testing.T) {
	t.Parallel()
	old := released(t)
	for name, c := range map[string]struct{ client, source, dest launcher }{
		"old client":           {old, direct, direct},
		"old source":           {direct, old, direct},
		"old destination":      {direct, direct, old},
		"only the client new":  {direct, old, old},
		"only the source new":  {old, direct, old},
		"only the destination": {old, old, direct},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := serve(t, c.source, mixedTree(t), peerFlags...), serve(t, c.dest, tempDir(t), peerFlags...)
			mute := serve(t, c.source, source.dir) // it may not dial, so the destination does
			for way, l := range map[string]*link{"pushed": pairOf(t, source, dest, c.client), "pulled": pairOf(t, mute, dest, c.client)} {
				l.run("sync", l.from, l.to+way).want(0)
				wantMirror(t, source.dir, filepath.Join(dest.dir, way))
			}
			l := pairOf(t, source, dest, c.client)
			l.run("sync", "--relay", l.from, l.to+"relayed").want(0)
			wantMirror(t, source.dir, filepath.Join(dest.dir, "relayed"))
			l.run("verify", "--relay", l.from, l.to+"relayed").want(0)
		})
	}
}

// A released destination cannot keep the versions that it replaces, and would ignore being asked to.
func TestAReleasedDestinationIsRefusedWhatItWouldIgnore(t *testing.T) {
	t.Parallel()
	old := released(t)
	for name, connect := range map[string]func(t *testing.T, source, dest string) *link{
		"push": func(t *testing.T, source, dest string) *link { return push.connectMixed(t, direct, old, source, dest) },
		"between servers": func(t *testing.T, source, dest string) *link {
			return pairOf(t, serve(t, direct, source, peerFlags...), serve(t, old, dest), direct)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			write(t, source+"/log", []byte("second part"))
			write(t, dest+"/log", []byte("first"))
			l := connect(t, source, dest)
			sourceBefore, destBefore := snapshot(t, source, true), snapshot(t, dest, true)
			for _, flag := range []string{"--remove-source-files", "--backup-dir=kept"} {
				l.sync(flag).want(2, "upgrade")
				wantSnapshot(t, snapshot(t, source, true), sourceBefore)
				wantSnapshot(t, snapshot(t, dest, true), destBefore)
			}
			l.sync("--remove-source-files", "--overwrite").want(0)
			wantDrained(t, source, dest+"/log", "second part")
		})
	}
}

func TestTheReleaseDrainsWithToday(t *testing.T) {
	t.Parallel()
	old := released(t)
	for name, c := range map[string]struct {
		route          route
		client, server launcher
	}{
		"an old client pushes": {push, old, direct},
		"an old client pulls":  {pull, old, direct},
		"from an old server":   {pull, direct, old},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			write(t, source+"/log", []byte("text"))
			c.route.connectMixed(t, c.client, c.server, source, dest).sync("--remove-source-files").want(0)
			wantDrained(t, source, dest+"/log", "text")
		})
	}
}

func wantDrained(t *testing.T, source, arrived, text string) {
	t.Helper()
	wantContents(t, tempDir(t), source)
	got, err := os.ReadFile(arrived)
	if err != nil || string(got) != text {
		t.Errorf("%s holds %q (%v), want %q", arrived, got, err, text)
	}
}

func TestTheReleaseIsTooOldForManagementRequests(t *testing.T) {
	t.Parallel()
	old := serve(t, released(t), tempDir(t))
	old.run("jobs", "ls", "--at", old.url("")).want(2, "too old to keep jobs")
}
