package integration

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/lab"
)

var (
	rsyncRounds = flag.Int("rsync-rounds", 40, "how many random command lines to run with both rsync and haul rsync")
	rsyncSeed   = flag.Int("rsync-seed", 1, "the seed of the first of them")
)

// rsyncRound is a command line, and the files that it is run on. The sources are s and t, and the destination is d.
type rsyncRound struct {
	Route   route
	AsRoot  bool
	Flags   []string
	Sources []string
	Dest    string
	Nodes   nodes
	// List is the text of the file "list", which --files-from may name.
	List string
}

// optionalFlags are each given in about one of so many rounds.
var optionalFlags = []struct {
	oneIn   int
	choices []string
}{
	{3, []string{"-H"}},
	{4, []string{"-X", "-A", "-AX"}},
	{3, []string{"--delete", "--delete", "--delete-after", "--delete-before", "--delete-delay", "--delete-excluded"}},
	{4, []string{"--exclude=*.tmp", "--exclude=sub/", "--exclude=/a", "--exclude=sub/*", "--include=*/ --include=*.log --exclude=*"}},
	{8, []string{"--exclude-from=rules", "--include-from=rules", "-f -_b", "--filter=P_*.log"}},
	{6, []string{"--no-p", "--no-t", "--no-l", "--no-o", "--no-g", "--no-D", "--no-r", "--no-specials"}},
	{6, []string{"-u", "-c", "-I", "--size-only"}},
	{8, []string{"--existing", "--ignore-existing"}},
	{8, []string{"--min-size=11", "--max-size=1k", "--max-size=2kb-1", "--min-size=1 --max-size=2KB"}},
	{8, []string{"-O", "-J", "-OJ"}},
	{8, []string{"--chmod=Dg+s,ug+w,Fo-r", "--chmod=D755,F644", "--chmod=a+rX"}},
	{8, []string{"-R"}},
	{8, []string{"-n"}},
	{8, []string{"--link-dest=../earlier"}},
	{12, []string{"-b --backup-dir=../old"}},
	{4, []string{"--stats"}},
	{12, []string{"-L"}},
	{12, []string{"--mkpath"}},
	{20, []string{"--remove-source-files"}},
	{6, []string{"-z", "-W", "--no-W", "-S", "-x", "--partial", "--numeric-ids", "--bwlimit=1g", "--timeout=60", "-h"}},
}

func drawRsyncRound(t *rapid.T) rsyncRound {
	r := rsyncRound{Route: pick(t, "route", local, push, pull), AsRoot: rapid.Bool().Draw(t, "root"), Nodes: nodes{}, Dest: "d"}
	r.drawFlags(t)
	trees := treeMaker{T: t, asRoot: r.AsRoot, acls: r.has("-A"), nodes: r.Nodes}
	trees.fill("s", 6)
	trees.fill("s", 12)
	trees.fill("t", 4)
	r.drawOperands(t)

	// The destination and the earlier snapshot often hold an older copy, in the place where the first source goes.
	for _, top := range []string{"d", "earlier"} {
		if top == "d" && oneIn(t, 5, "no destination") || top == "earlier" && !r.has("--link-dest") {
			continue
		}
		trees.fill(top, 0)
		if r.Sources[0] == "s" || r.has("-R") && !strings.Contains(r.Sources[0], "/./") {
			top += "/s"
		}
		trees.olderCopy("s", top)
	}
	if !r.AsRoot {
		r.drawUnreadable(trees)
	}
	r.avoidListedDifferences()
	return r
}

// drawUnreadable may take the right to read from a directory of the source, and from a file.
func (r *rsyncRound) drawUnreadable(trees treeMaker) {
	dirs, files := trees.below("s", 'd')[1:], trees.below("s", 'f')
	if len(dirs) > 0 && r.keeps("r") && !r.has("--files-from") && oneIn(trees.T, 12, "unreadable directory") {
		n := r.Nodes[dirs[0]]
		n.Mode = 0o300
		r.Nodes[dirs[0]] = n
	}
	if len(files) > 0 && oneIn(trees.T, 6, "unreadable file") {
		n := r.Nodes[files[0]]
		n.Mode, n.Size, n.Day = 0o200, 77, 5 // No copy has its size, so both programs must read it.
		r.Nodes[files[0]] = n
	}
}

func (r *rsyncRound) drawFlags(t *rapid.T) {
	r.Flags = []string{"-ai"}
	if oneIn(t, 3, "parts of -a") {
		r.Flags = []string{"-i"}
		for _, letter := range "rlptgoD" {
			if !oneIn(t, 3, "without") {
				r.Flags[0] += string(letter)
			}
		}
		if oneIn(t, 4, "-d") {
			r.Flags = append(r.Flags, "-d")
		}
	}
	for _, optional := range optionalFlags {
		if oneIn(t, optional.oneIn, "flag") {
			r.Flags = append(r.Flags, strings.Fields(pick(t, "flags", optional.choices...))...)
		}
	}
	if r.AsRoot && oneIn(t, 10, "--chown") {
		r.Flags = append(r.Flags, pick(t, "owner", "--chown=daemon:bin", "--chown=:bin", "--chown=daemon"))
	}
}

func (r *rsyncRound) drawOperands(t *rapid.T) {
	inside := slices.DeleteFunc(r.Nodes.paths(), func(p string) bool { return !strings.HasPrefix(p, "s/") || strings.Contains(p, `\`) })
	inside = append(inside, "s/missing")
	some := func() string { return pick(t, "source", inside...) }
	r.Sources = []string{pick(t, "source", "s/", "s", "s/", "s/.")}
	switch {
	case oneIn(t, 10, "--files-from"):
		r.Flags = append(r.Flags, "--files-from=list")
		r.Sources = []string{"s/"}
		if r.Route != pull { // There rsync takes a comment for a name.
			r.List = "# a comment\n"
		}
		for range rapid.IntRange(1, 4).Draw(t, "listed") {
			listed := some()
			if r.Nodes[listed].Kind == 'd' {
				listed += pick(t, "slash", "", "/")
			}
			r.List += strings.TrimPrefix(listed, "s/") + "\n"
		}
	case oneIn(t, 6, "one entry"):
		r.Sources = []string{some()}
		if !r.has("-R") || r.Nodes[r.Sources[0]].Kind == 'd' { // With -R, rsync overlooks a slash after a file.
			r.Sources[0] += pick(t, "slash", "", "", "/")
		}
		r.Dest = pick(t, "dest", "d", "d/", "d/new", "d/a")
	case oneIn(t, 5, "several sources"):
		r.Sources = append(r.Sources, pick(t, "second source", "t/", "t", some(), some()))
	case r.has("-R") && oneIn(t, 2, "a mark"):
		r.Sources = []string{strings.Replace(some(), "s/", "s/./", 1)}
	}
	if r.Dest == "d" && oneIn(t, 4, "other destination") {
		r.Dest = pick(t, "dest", "d/", "d/", "d/new/deeper")
	}
}

// has reports whether a flag begins with one of the prefixes.
func (r *rsyncRound) has(prefixes ...string) bool {
	return slices.ContainsFunc(r.Flags, func(flag string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(flag, prefix) })
	})
}

func (r *rsyncRound) args() []string {
	const far = "127.0.0.1:"
	args := slices.Clone(r.Flags)
	for _, source := range r.Sources {
		if r.Route == pull {
			source = far + source
		}
		args = append(args, source)
	}
	if r.Route == push {
		return append(args, far+r.Dest)
	}
	return append(args, r.Dest)
}

// rsyncOutcome is what a round has done.
type rsyncOutcome struct {
	code int
	// items has the eleven characters of -i for each name, and lines the rest of the output.
	items        map[string]string
	lines        []string
	before, tree map[string]found
	// linked has the names on both sides of a "=>".
	linked map[string]bool
	// rewroteIn has the directories in which rsync has replaced a file by an equal one.
	rewroteIn map[string]bool
	stderr    string
}

// standInShell takes ssh's place. It runs the command on this host, in the same directory.
const standInShell = "#!/bin/sh\nshift\nSSH_CONNECTION='127.0.0.1 1 127.0.0.1 22' exec sh -c \"$*\"\n"

// run makes the files afresh, and runs the command line with a program that takes rsync's arguments.
func (r *rsyncRound) run(t *testing.T, shell string, program ...string) rsyncOutcome {
	top := memoryDir(t)
	r.Nodes.make(t, top)
	write(t, filepath.Join(top, "rules"), []byte("# a comment\n+ sub/c.log\n*.log\n- x y\n"))
	write(t, filepath.Join(top, "list"), []byte(r.List))
	cmd := exec.Command(program[0], slices.Concat(program[1:], r.args())...)
	cmd.Dir = top
	cmd.Env = []string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "RSYNC_RSH=" + shell, "LC_ALL=C.UTF-8", "HOME=" + top}
	if !r.AsRoot {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: lab.Nobody, Gid: lab.Nobody}}
	}
	o := rsyncOutcome{items: make(map[string]string), linked: make(map[string]bool), rewroteIn: make(map[string]bool), before: describeTree(t, top)}
	p := start(t, cmd)
	<-p.exited
	o.code, o.tree, o.stderr = cmd.ProcessState.ExitCode(), describeTree(t, top), p.stderr.String()
	for line := range strings.Lines(p.stdout.String()) {
		if item := itemPattern.FindStringSubmatch(line); item != nil {
			o.items[item[2]] = item[1] + item[3]
			if first, isLink := strings.CutPrefix(item[3], " => "); isLink {
				o.linked[first], o.linked[item[2]] = true, true
			}
		} else if !otherStatsPattern.MatchString(line) {
			o.lines = append(o.lines, line)
		}
	}
	return o
}

// otherStatsPattern matches the lines of --stats that describe how the work was done. The others describe the source.
var otherStatsPattern = regexp.MustCompile(`^(\n|Number of (created|deleted|regular)|Total (transferred|bytes)|Literal|Matched|File list|sent |total size)`)

var itemPattern = regexp.MustCompile(`^([<>ch.][fdLDS].{9}) (.*?)( [-=]> .*)?\n`)

func TestHaulRsyncDoesWhatRsyncDoes(t *testing.T) {
	lab.NeedRoot(t)
	lab.NeedProgram(t, "rsync")
	shell := filepath.Join(tempDir(t), "shell")
	must(t, os.WriteFile(shell, []byte(standInShell), 0o755))
	rounds := rapid.Custom(drawRsyncRound)
	var notCompared atomic.Int64
	t.Cleanup(func() { // It runs when all rounds have ended.
		t.Logf("%d of %d rounds met a listed difference that left nothing to compare", notCompared.Load(), *rsyncRounds)
		if notCompared.Load() > 1+int64(*rsyncRounds)/5 {
			t.Error("too few rounds were compared")
		}
	})
	for seed := *rsyncSeed; seed < *rsyncSeed+*rsyncRounds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := rounds.Example(seed)
			want, got := r.run(t, shell, "timeout", "20", "rsync"), r.run(t, shell, r.haul()...)
			if difference := r.wholeDifference(&want, &got); difference != "" {
				t.Log("not compared:", difference)
				notCompared.Add(1)
				return
			}
			r.allowListedDifferences(&want, &got)
			if differences := compareOutcomes(want, got); differences != nil {
				t.Errorf("rsync %q, as root: %v\n%s\nrsync said: %s\nhaul said: %s\nThe list was %q, and the files: %#v",
					r.args(), r.AsRoot, strings.Join(differences, "\n"), want.stderr, got.stderr, r.List, r.Nodes)
			}
		})
	}
}

func compareOutcomes(want, got rsyncOutcome) (differences []string) {
	add := func(format string, args ...any) { differences = append(differences, "! "+fmt.Sprintf(format, args...)) }
	if got.code != want.code {
		add("rsync exits %d, and haul %d", want.code, got.code)
	}
	for _, name := range keysOfEither(want.items, got.items) {
		if got.items[name] != want.items[name] {
			add("%s: rsync lists %q, and haul %q", name, want.items[name], got.items[name])
		}
	}
	for _, line := range want.lines {
		if !slices.Contains(got.lines, line) {
			add("only rsync prints %q", line)
		}
	}
	for _, line := range got.lines {
		if !slices.Contains(want.lines, line) {
			add("only haul prints %q", line)
		}
	}
	for _, p := range keysOfEither(want.tree, got.tree) {
		if got.tree[p] != want.tree[p] {
			add("%q: rsync leaves %#v, and haul %#v", p, want.tree[p], got.tree[p])
		}
	}
	return differences
}

func keysOfEither[V any](a, b map[string]V) []string {
	either := maps.Clone(a)
	maps.Copy(either, b)
	return slices.Sorted(maps.Keys(either))
}
