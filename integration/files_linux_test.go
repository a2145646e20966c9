package integration

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/wire"
)

// fileTree fills a directory for useFileCommands.
func fileTree(t *testing.T, top string) {
	for name, text := range map[string]string{
		"run1/a.h5": "a", "run1/b.txt": "bb", "run2/deep/c.h5": "ccc", "kept/precious": "data", "set/all.visit": "data/p\n", "set/data/p": "p",
	} {
		write(t, filepath.Join(top, name), []byte(text))
	}
	must(t, os.Symlink("../kept", filepath.Join(top, "run2/link")))
}

func wantPaths(t *testing.T, top, want string) {
	t.Helper()
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(snapshot(t, top, false))), func(path string) bool { return path == "." || path == "" })
	if got := strings.Join(paths, " "); got != want {
		t.Errorf("%s holds %s, want %s", top, got, want)
	}
}

// useFileCommands works on a fileTree, whose paths url turns into locations.
func useFileCommands(t *testing.T, top string, url func(string) string, haul func(...string) *result) {
	near := tempDir(t)
	haul("cp", url("run?/*.h5"), url("r*/deep/c.*"), near).want(0)
	wantPaths(t, near, "a.h5 c.h5")
	haul("cp", url("run*/*.nc"), near).want(6, "no name matches")
	if usage := haul("du", "-s", url("run[1]")).want(0); usage.Files != 2 || usage.Bytes != 3 {
		t.Errorf("du counts %+v", usage.line)
	}
	haul("mkdir", "-p", url("new/sub")).want(0)
	haul("mkdir", url("new")).want(1, "exists already")
	haul("mv", url("run1/*"), url("new/sub")).want(0)
	haul("mv", url("new/sub/a.h5"), url("new/sub/b.txt")).want(0)
	haul("mv", url("new/sub"), url("moved")).want(0)
	haul("rm", "-r", url("set/data")).want(2, "all.visit")
	haul("rm", "-rf", url("")).want(5)
	haul("rm", url("absent/below")).want(6)
	if dry := haul("rm", "-rn", url("run2")).want(0); dry.Files != 2 {
		t.Errorf("a dry run would remove %+v", dry.lines)
	}
	haul("rm", "-r", url("run*"), url("set")).want(0)
	wantPaths(t, top, "kept kept/precious moved moved/b.txt new")
}

func TestFileCommandsWorkThroughSSH(t *testing.T) {
	t.Parallel()
	r := newSSHRig(t, lab.SSHDOptions{})
	fileTree(t, r.Home)
	useFileCommands(t, r.Home, func(path string) string { return farHost + path }, r.run)
}

func TestFileCommandsWorkOnFTPServers(t *testing.T) {
	t.Parallel()
	eachForeign(t, "globus vsftpd pure-ftpd proftpd haul-tls", func(t *testing.T, f *foreign) {
		top := filepath.Join(f.far, "top")
		fileTree(t, top)
		f.settle(f.far)
		useFileCommands(t, top, func(path string) string { return f.url("top/" + cmp.Or(path, ".")) }, f.run)
	})
}

func TestFileCommandsNeedTheirRightsAndAreAudited(t *testing.T) {
	t.Parallel()
	s := newSite(t, "data", "more")
	s.start(t, direct, "log.audit_file = \"audit.log\"\n"+userTable("ann", 61001)+
		"[exports.data]\npath = \"data\"\nwrite = [\"ann\"]\n[exports.more]\npath = \"more\"\nwrite = [\"ann\"]\n")
	with := func(rights string) *server { return s.token("--user", "ann", "--rights", rights) }
	reader, writer, deleter, all := with("read"), with("write"), with("delete"), with("read,write,delete")
	var want []string
	for _, c := range []struct {
		who     *server
		command string
		code    int
		record  string
	}{
		{reader, "mkdir data/a", 5, "mkdir /data/a refused"},
		{writer, "mkdir data/a data/b", 0, "mkdir /data/a (and 1 more) ok"},
		{writer, "du data", 5, "du /data refused"},
		{reader, "du .", 0, "du / ok"},
		{deleter, "mv data/a data/c", 5, "mv /data/a -> /data/c refused"},
		{all, "mv data/a more/a", 2, "mv /data/a -> /more/a usage"},
		{all, "mv data/a data/c", 0, "mv /data/a -> /data/c ok"},
		{writer, "rm data/c", 5, "rm /data/c refused"},
		{deleter, "rm data/*", 5, "match /data/* refused"},
		{all, "rm data", 5, "rm /data refused"},
		{deleter, "rm data/c data/absent", 3, "rm /data/c (and 1 more) partial"},
	} {
		args := strings.Fields(c.command)
		for i := range args[1:] {
			args[i+1] = s.url(args[i+1])
		}
		if args[0] == "rm" {
			args = append(args, "-r")
		}
		c.who.run(args...).want(c.code)
		want = append(want, c.record)
	}
	var got []string
	for _, record := range auditRecords(t, s.path("audit.log"), len(want)) {
		got = append(got, fmt.Sprint(record.Action, " ", record.Path, " ", record.Result))
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the audit log has %q, want %q", got, want)
	}
	wantPaths(t, s.path("data"), "b")
	if listed := reader.run("du", s.url("*/?")).want(0); listed.lines[0].Path != "data/b" {
		t.Errorf("a wildcard in the export's name gives %+v", listed.lines)
	}
}

func TestFileCommandsStayInsideAndSpareTheServersFiles(t *testing.T) {
	t.Parallel()
	f := newFence(t)
	s := &server{dir: f.inside, tokenFile: filepath.Join(f.inside, "sub", "private", "token")}
	must(t, os.Mkdir(filepath.Dir(s.tokenFile), 0o700))
	s.process = start(t, direct("serve", f.inside, "--listen", "127.0.0.1:0", "--token-file", s.tokenFile))
	s.awaitListening(t)
	secrets := snapshot(t, filepath.Dir(s.tokenFile), false)
	for _, command := range []string{
		"rm relative/victim", "rm ../inside-not/victim", "mkdir absolute/new", "du winding/", "mv sub/own chained/", "mv relative/victim taken",
		"rm sub/private/token", "mv sub moved", "mv sub/own sub/private/token",
	} {
		args := strings.Fields(command)
		for i := range args[1:] {
			args[i+1] = s.url(args[i+1])
		}
		s.run(args...).want(5)
	}
	s.run("cp", s.url("*/victim"), s.url("sub/*/tok*"), tempDir(t)).want(6)
	s.run("rm", "-rf", s.url("*")).want(3, "the server's own files")
	wantSnapshot(t, snapshot(t, filepath.Dir(s.tokenFile), false), secrets)
}

func TestRemovalKeepsToPermissionsAndTakesLeftovers(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	top := tempDir(t)
	write(t, top+"/tree/frozen/data", []byte("data"))
	write(t, top+"/tree/other", nil)
	(&foreign{t: t}).settle(top)
	must(t, os.Chmod(top+"/tree/frozen", 0o555))
	run(t, unprivileged, "rm", "-rf", top+"/tree").want(3, "frozen/data", "permission denied")
	wantPaths(t, top, "tree tree/frozen tree/frozen/data")

	dest := top + "/cut"
	copying := start(t, direct("sync", slowSource(t), dest, "--bwlimit", "100kB/s"))
	eventually(t, "a file is staged", func() bool {
		staged, _ := filepath.Glob(dest + "/.haul*")
		return len(staged) > 0
	})
	must(t, copying.cmd.Process.Kill())
	<-copying.exited
	run(t, direct, "rm", "-r", dest).want(0)
	wantPaths(t, top, "tree tree/frozen tree/frozen/data")
}

func TestAMoveToAnotherFileSystemIsRefused(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), memoryDir(t)
	var from, to unix.Stat_t
	must(t, errors.Join(unix.Stat(source, &from), unix.Stat(dest, &to)))
	if from.Dev == to.Dev {
		source = tempDirIn(t, "/var/tmp")
	}
	write(t, source+"/file", []byte("data"))
	for _, flag := range []string{"--dry-run", "--verbose"} {
		run(t, direct, "mv", flag, source+"/file", dest).want(2, "another file system", "haul cp -r --remove-source-files")
	}
	wantPaths(t, source, "file")
}

func TestTheReleaseExpandsWildcardsAndIsTooOldForFileCommands(t *testing.T) {
	t.Parallel()
	s, near := serve(t, released(t), tempDir(t)), tempDir(t)
	fileTree(t, s.dir)
	s.run("cp", s.url("run?/*.h5"), s.url("r*/*/pre*"), near).want(0)
	wantPaths(t, near, "a.h5 precious")
	s.run("cp", s.url("run1/*.nc"), near).want(6, "no name matches")
	if listing := s.run("ls", s.url("run*/*.txt")).want(0); listing.lines[0].Path != "run1/b.txt" {
		t.Errorf("the listing is %+v", listing.lines)
	}
	for _, command := range []string{"rm", "du", "mkdir"} {
		s.run(command, s.url("run1/a.h5")).want(2, "too old")
	}
}

func TestAServerIsHeldToThePattern(t *testing.T) {
	t.Parallel()
	answer := &wire.FileEvents{Events: []job.FileEvent{{Type: job.FileMatched, Path: "run/.bashrc"}}, Totals: new(job.FileTotals)}
	url, launch := mockServer{features: wire.OwnFeatures(), reply: framed(t, &wire.Message{FileEvents: answer})}.start(t)
	run(t, launch, "cp", url+"run/*", tempDir(t)).want(1, "the wildcards do not match")
}
