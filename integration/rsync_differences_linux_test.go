package integration

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// This file has the differences between haul rsync and rsync that docs/rsync.md lists, and a few faults of rsync's.
// A round either keeps clear of one, or its outcomes are not compared in just that respect.

// keeps reports whether the flags turn on one of the parts of -a.
func (r *rsyncRound) keeps(letter string) bool {
	given := r.Flags[0] == "-ai" || strings.Contains(r.Flags[0], letter) || letter == "p" && r.has("-A")
	return given && !slices.Contains(r.Flags, "--no-"+letter)
}

func (r *rsyncRound) drop(prefixes ...string) {
	r.Flags = slices.DeleteFunc(r.Flags, func(flag string) bool { return (&rsyncRound{Flags: []string{flag}}).has(prefixes...) })
}

func (r *rsyncRound) avoidListedDifferences() {
	// These combinations are refused.
	if r.has("-A") {
		r.drop("--no-p")
	}
	if r.has("--remove-source-files") {
		r.drop("--delete", "-L", "--size-only")
		r.drop("--link-dest")           // rsync would forget a symlink that it has linked.
		r.Sources = r.Sources[:1]       // rsync would miss what it has removed through another source.
		r.Flags = append(r.Flags, "-c") // haul always compares the contents of a file that it is to remove.
	}
	if r.has("--files-from") && strings.Contains(r.List, "/") { // haul would make the directories above an excluded path.
		r.drop("--exclude", "--include", "-f", "-_")
	}
	if r.has("-L") {
		r.drop("-H", "-X", "-AX") // What a symlink leads to becomes a file of its own, and keeps its attributes.
	}
	if !r.keeps("t") || r.has("-I") || !r.keeps("p") {
		r.drop("--link-dest") // haul would link to a file whose contents it finds to be right, and would not borrow a mode.
	}
	if !r.keeps("t") || r.has("-I") {
		r.drop("-H") // haul would keep a file that is right, under all its names.
	}
	if r.has("-A") {
		r.drop("--chown", "--chmod") // rsync would change more of an ACL than chown and chmod do.
	}
	if !r.keeps("p") {
		r.drop("-X")       // rsync 3.5 would change the mode of a directory whose attributes it corrects.
		r.drop("--mkpath") // It would take the directory that it has just made for an old one.
	}
	// rsync cannot look at a DEST that is a loop, and haul refuses one that is a special file.
	if n := r.Nodes["d/a"]; r.Dest == "d/a" && (n.Target == "a" || n.Kind == 'S' || n.Kind == 'D') {
		delete(r.Nodes, "d/a")
	}
	if r.has("--delete") {
		r.List = strings.ReplaceAll(r.List, "/\n", "\n") // Without -r, nothing is deleted in a listed directory.
		r.Flags = append(r.Flags, "--max-delete=1000")   // It lifts the guard against an empty source.
	}
	// A file that is right in DEST is not replaced by a link to an earlier one.
	for p, n := range r.Nodes {
		if rest, isEarlier := strings.CutPrefix(p, "earlier/"); isEarlier && r.Nodes["d/"+rest].Kind == 'f' && n.Kind == 'f' {
			delete(r.Nodes, "d/"+rest)
		}
	}
	// A DEST that may not be written is refused, even if there is nothing to do.
	for _, dest := range []string{"d", "d/a"} {
		if n := r.Nodes[dest]; n.Kind == 'd' && !r.AsRoot && !r.copiesTop(dest) {
			n.Mode |= 0o200
			r.Nodes[dest] = n
		}
	}
	// A directory keeps a setgid bit that it may have inherited, and gets a new one only after its contents.
	for p, n := range r.Nodes {
		if n.Kind == 'd' && p[0] == 'd' && r.keeps("p") {
			n.Mode &^= 0o2000
			if r.AsRoot && !r.keeps("g") {
				n.GID = 0
			}
			r.Nodes[p] = n
		}
	}
}

func (r *rsyncRound) haul() []string {
	if r.has("--remove-source-files") && !r.has("-b") { // Otherwise haul keeps the versions that it replaces.
		return []string{binary, "rsync", "--overwrite"}
	}
	return []string{binary, "rsync"}
}

// wholeDifference names the listed difference that leaves nothing to compare in a round, if there is one.
func (r *rsyncRound) wholeDifference(want, got *rsyncOutcome) string {
	_, hadDest := want.before[path.Clean(r.Dest)]
	oneFile := len(r.Sources) == 1 && !r.has("--files-from", "-R") && r.Nodes[r.Sources[0]].Kind != 'd' && r.Nodes[r.Sources[0]].Kind != 0
	switch {
	case want.code == 2 || want.code == 124:
		return "rsync itself has broken down, as it may with -H and --link-dest when a file fails"
	case !hadDest && (len(want.items) == 0 || !oneFile && len(want.items) == 1) && (want.code != got.code || !slices.Equal(want.lines, got.lines)):
		return "the sources come to one entry or none, and DEST is new"
	case r.has("-n") && (got.code == 11 && want.code != 11 || strings.Contains(got.stderr, "permission denied")):
		return "a dry run finds a failure that rsync would meet only in the real run"
	case strings.Contains(want.stderr, "opendir") && got.code == 23:
		return "a directory that cannot be read is not made"
	case strings.Contains(want.stderr, "delete_file: ") || !r.AsRoot && strings.Contains(want.stderr, "mkstemp") ||
		got.code == 0 && strings.Contains(want.stderr, "recv_generator: mkdir"):
		return "rsync has failed in a read-only directory, which haul opens up"
	case want.code == 0 && strings.Contains(got.stderr, "leads nowhere"):
		return "with -L, a symlink that leads nowhere may stand for a directory"
	case slices.Contains(want.lines, "IO error encountered -- skipping file deletion\n"):
		return "--delete goes on after a failure at the source"
	case strings.Contains(got.stderr, "an excluded file has this directory's name"):
		return "an excluded file does not give way to a directory"
	case r.has("--ignore-existing") && want.code == 23 && got.code == 0:
		return "--ignore-existing skips a directory whose name a file has"
	}
	return ""
}

func (r *rsyncRound) allowListedDifferences(want, got *rsyncOutcome) {
	for _, o := range []*rsyncOutcome{want, got} {
		o.lines = slices.DeleteFunc(o.lines, func(line string) bool { return r.mayPrintAlone(line, want) })
	}
	got.lines = slices.DeleteFunc(got.lines, func(line string) bool { // haul also lists a directory that gives way to a file.
		name, deleted := strings.CutPrefix(line, "*deleting   ")
		name, isDir := strings.CutSuffix(name, "/\n")
		now, replaced := got.tree[r.destPath(got.tree, name)]
		return deleted && isDir && (got.items[name] != "" || replaced && !now.Mode.IsDir())
	})
	for _, name := range keysOfEither(want.items, got.items) {
		r.allowEqualContents(name, want, got)
		if r.mayListOtherwise(name, want, got) {
			delete(want.items, name)
			delete(got.items, name)
		}
	}
	for _, p := range keysOfEither(want.tree, got.tree) {
		r.allowOtherEntry(p, want, got)
	}
}

// mayPrintAlone reports whether only one of the two programs may print a line that is not of -i.
func (r *rsyncRound) mayPrintAlone(line string, want *rsyncOutcome) bool {
	switch first, _, _ := strings.Cut(line, " "); first {
	case "cannot": // Failures have haul's words.
		return true
	case "created": // --mkpath does not count the directories that it makes.
		return r.has("--mkpath")
	case "Number", "Total": // --stats counts a name once, and counts the top of a list.
		return len(r.Sources) > 1 || r.has("--files-from") || want.code != 0
	case "skipping": // An entry may be skipped for two reasons, and a job with nothing to copy reports only its missing source.
		return r.has("--existing", "--ignore-existing") || want.code == 23 && len(want.items) == 0
	}
	return false
}

// destPath returns where the entry that -i has named lies, in a tree that has it.
func (r *rsyncRound) destPath(tree map[string]found, name string) string {
	if dest := path.Clean(r.Dest); !tree[dest].Mode.IsDir() {
		return dest
	}
	return path.Join(r.Dest, itemEscapes.Replace(name))
}

var itemEscapes = strings.NewReplacer(`\#012`, "\n", `\#134`, `\`)

func isTransferItem(item string) bool { return strings.IndexAny(item, "<>") == 0 }

// allowEqualContents allows haul to leave a file in place that rsync sends again, since its contents are right.
func (r *rsyncRound) allowEqualContents(name string, want, got *rsyncOutcome) {
	sent, kept := want.items[name], got.items[name]
	sameSize := isTransferItem(sent) && sent[3] == '.'
	if !sameSize || isTransferItem(kept) || kept == "" && r.keeps("t") && !r.has("-I") {
		return
	}
	delete(want.items, name)
	delete(got.items, name)
	// The old file keeps what the flags do not name, and needs no backup.
	p := r.destPath(want.tree, name)
	expected, left := want.tree[p], got.tree[p]
	if !r.has("-X", "-AX") {
		expected.Attr = left.Attr
	}
	if !r.keeps("o") {
		expected.UID = left.UID
	}
	if !r.keeps("g") {
		expected.GID = left.GID
	}
	if !r.keeps("t") {
		expected.Time = left.Time
	}
	want.tree[p] = expected
	delete(want.tree, path.Join(r.Dest, "../old", strings.TrimPrefix(p, path.Clean(r.Dest))))
	want.rewroteIn[path.Dir(p)] = true
}

// mayListOtherwise reports whether the two lines of -i for a name need not be equal.
func (r *rsyncRound) mayListOtherwise(name string, want, got *rsyncOutcome) bool {
	a, b := want.items[name], got.items[name]
	p := r.destPath(want.tree, name)
	old := want.before[p]
	switch {
	case r.has("-H") && (want.linked[name] || got.linked[name]): // Either name of a file may be the one that is sent.
		return true
	case len(a) > 9 && len(b) > 9 && a[:9]+a[10:] == b[:9]+b[10:] && (a[5] == 'p' || r.has("-n")): // An ACL holds the permissions.
		return true
	case r.has("--link-dest"): // Changes are those from DEST, not from the earlier snapshot. An empty file needs no source to be copied from.
		return isTransferItem(a) == isTransferItem(b) || strings.HasPrefix(a, "cf") && r.hasEmptyFile(name)
	// In the remaining cases, rsync lists the entry after it has changed it.
	case r.has("--mkpath", "--existing") && name == "./" && old == found{}:
		return true
	case len(a) > 9 && len(b) > 9 && a[9] == 'a' && a[:5]+a[6:] == b[:5]+b[6:]:
		return true
	case old.Mode&fs.ModeSetuid != 0 && strings.ContainsAny(b[min(len(b), 6):], "og"):
		return true
	}
	return r.has("--delete-before") && old.Mode.IsDir() && strings.ReplaceAll(a, "t", ".") == cmp.Or(b, ".d.........")
}

func (r *rsyncRound) allowOtherEntry(p string, want, got *rsyncOutcome) {
	expected, left, old := want.tree[p], got.tree[p], want.before[p]
	isDir := cmp.Or(expected.Mode, left.Mode).IsDir()
	inSource := p[0] == 's' || p[0] == 't'
	switch {
	case isDir && slices.Contains(strings.Split(p, "/"), "old"): // A backup's directories are like those that they stand for.
		delete(want.tree, p)
		delete(got.tree, p)
	case isDir && expected.Mode == left.Mode && !r.setsTime(p) && (left.Time == "recent" || want.rewroteIn[p] || inSource):
		// haul's hidden files change the time of a directory, where the job does not set that.
		expected.Time = left.Time
		want.tree[p] = expected
	case !r.keeps("p") && want.before[p] != found{} && want.before[p].Mode.Type() != left.Mode.Type() && expected.Mode.Type() == left.Mode.Type():
		expected.Mode = left.Mode // An entry does not take over the permissions of one of another type.
		want.tree[p] = expected
	case expected.Mode == left.Mode|0o200 && (slices.Contains(strings.Split(p, "/"), "old") || isDir && strings.Contains(want.stderr, "make way")):
		// rsync leaves writable what it has moved to a backup, or has tried to delete.
		expected.Mode = left.Mode
		want.tree[p] = expected
	case !r.keeps("p") && expected.Mode == left.Mode|fs.ModeSetuid && (left.UID != old.UID || left.GID != old.GID): // New owners get no old setuid bit.
		expected.Mode = left.Mode
		want.tree[p] = expected
	case r.has("-H") && !r.has("-X", "-AX") && left.Attr != "" && (left.Attr == want.before[left.FirstName].Attr || left.Attr == old.Attr):
		expected.Attr = left.Attr // It is a name of a file that haul has found to be right.
		want.tree[p] = expected
	case r.has("--ignore-existing") && left == old && old != found{} && !isDir: // rsync may give it the time of a directory that it skips.
		expected.Time = left.Time
		want.tree[p] = expected
	case want.tree[p] == found{} && left == want.before[p] && strings.Contains(want.stderr, "send_files failed"):
		delete(got.tree, p) // A file that cannot be read leaves what has its name.
	case inSource && r.has("--remove-source-files") && expected == found{} && left.Mode&fs.ModeSymlink != 0 && want.before[path.Join(path.Dir(p), left.Contents)].Mode.IsDir():
		delete(got.tree, p) // A symlink to a directory stays at the source.
	}
}

// hasEmptyFile reports whether the earlier snapshot has an empty file under a name that -i has listed.
func (r *rsyncRound) hasEmptyFile(name string) bool {
	n := r.Nodes[path.Join("earlier", itemEscapes.Replace(name))]
	return n.Kind == 'f' && n.Size == 0
}

// copiesTop reports whether a directory is DEST, and is the copy of a source.
func (r *rsyncRound) copiesTop(dir string) bool {
	return dir == path.Clean(r.Dest) && !r.has("-R", "--files-from") && (r.keeps("r") || r.has("-d")) &&
		slices.ContainsFunc(r.Sources, func(source string) bool { return strings.HasSuffix(source, "/") || source == "s/." })
}

// setsTime reports whether a directory is the copy of one whose time is to be kept.
func (r *rsyncRound) setsTime(dir string) bool {
	return r.keeps("t") && !r.has("-O") && (strings.HasPrefix(dir, path.Clean(r.Dest)+"/") || r.copiesTop(dir))
}
