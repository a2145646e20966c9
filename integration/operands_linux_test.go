package integration

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAStreamAsTheSourceLeavesTheDestinationAlone(t *testing.T) {
	t.Parallel()
	source, dest := newMirrorDirs(t)
	source.file("file", "tonight")
	source.symlink("input", "/dev/stdin")
	source.symlink("disk", "/dev/zero")
	dest.file("backup", "last night")
	server := serve(t, direct, dest.top)
	file, err := os.Open(source.at("file"))
	must(t, err)
	defer file.Close()
	piped := func(args ...string) *exec.Cmd {
		cmd := server.client(direct)(args...)
		cmd.Stdin = strings.NewReader("tonight")
		return cmd
	}
	redirected := func(args ...string) *exec.Cmd {
		cmd := server.client(direct)(args...)
		cmd.Stdin = file
		return cmd
	}
	for _, name := range []string{"/dev/stdin", "/dev/fd/0", "/proc/self/fd/0", source.at("input"), "/dev/null", source.at("disk"), "/proc/version"} {
		run(t, piped, "cp", name, dest.at("backup")).want(2, "does not read")
		run(t, piped, "cp", "-L", name, server.url("backup")).want(2, "does not read")
		run(t, redirected, "cp", name, dest.at("new")+"/").want(2, "does not read")
	}
	run(t, piped, "verify", "/dev/stdin", dest.at("backup")).want(2, "does not read")
	run(t, piped, "sum", "/dev/stdin").want(2, "does not read")
	dest.wantText("backup", "last night")
	if left := snapshot(t, dest.top, false); len(left) != 2 {
		t.Errorf("the destination holds %v", left)
	}
	run(t, redirected, "cp", "-L", "/dev/stdin", dest.at("backup")).want(0)
	dest.wantText("backup", "tonight")
}

func TestANamedPipeFailsAlone(t *testing.T) {
	eachMirror(t, direct, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("a", "a")
		source.file("b", "b")
		must(t, unix.Mkfifo(source.at("pipe"), 0o644))
		source.symlink("link", "pipe")
		dest.file("pipe", "kept")
		dest.file("link", "kept")
		if r := l.run("cp", l.from+"pipe", l.from+"a", l.from+"link", l.to).want(3, "does not read"); r.Failed != 2 {
			t.Errorf("%d failed", r.Failed)
		}
		list := mirrorDir{t, tempDir(t)}
		list.file("list", "pipe\nb\n")
		l.sync("--files-from", list.at("list")).want(3, "does not read")
		l.run("verify", l.from+"pipe", l.to+"pipe").want(2, "does not read")
		l.run("sum", l.from+"pipe").want(2, "does not read")
		l.run("ls", l.from+"pipe").want(0)
		for name, text := range map[string]string{"a": "a", "b": "b", "pipe": "kept", "link": "kept"} {
			dest.wantText(name, text)
		}
	})
}

func TestRulesMayNotExcludeEveryOperand(t *testing.T) {
	eachMirror(t, direct, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("run/a.h5", "a")
		source.file("b.tmp", "b")
		l.run("cp", "-r", "--include=*.h5", "--exclude=*", l.from+"run", l.to).want(2, "leaves out every source")
		l.run("cp", "--exclude=*.tmp", l.from+"b.tmp", l.to).want(2, "leaves out every source")
		l.run("verify", "--exclude=*.tmp", l.from+"b.tmp", l.to+"b.tmp").want(2, "leaves out every source")
		l.run("sum", "--exclude=*.tmp", l.from+"b.tmp").want(2, "leaves out every source")

		l.run("cp", "-r", "--exclude=*.tmp", l.from+"run", l.from+"b.tmp", l.to).want(0).wantNotices(1, "leaves it out")
		source.remove("b.tmp")
		wantContents(t, source.top, dest.top)
	})
}

func TestSumFollowsASymlinkThatIsNamed(t *testing.T) {
	t.Parallel()
	dir := mirrorDir{t, tempDir(t)}
	dir.file("file", "text")
	dir.symlink("latest", "file")
	dir.symlink("dangling", "gone")
	want := strings.Replace(printed(t, direct("sum", dir.at("file"))), "file", "latest", 1)
	if got := printed(t, direct("sum", dir.at("latest"))); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	run(t, direct, "sum", dir.at("dangling")).want(6)
}
