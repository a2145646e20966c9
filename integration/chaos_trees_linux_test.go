package integration

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// chaosTrees is a round's source and destination, and what may be seen in the latter.
type chaosTrees struct {
	*treeEditor
	t    *testing.T
	kind chaosKind
	// rivalSource is that of a second job, or empty.
	source, rivalSource, dest string
	// volume is the disk that has the faults. It is dest, or holds that.
	volume string
	chaosKeeps
	// onlySets copies with --set, and deletes mirrors with --delete.
	onlySets, deletes bool
	// old is the destination before the round, and fresh the source.
	old, fresh map[string]string
	// allowed has each version that a name has had in any tree.
	allowed map[string][]string
	// precious are the versions that a drain must not lose.
	precious []fileVersion
	// outputs are all versions of the sets, if there are any. Those in a source have the same pieces and sameRoots.
	outputs   []*output
	pieces    int
	sameRoots bool
	large     []string
}

const chaosSetDir = "sim"

func newChaosTrees(t *testing.T, seed uint64, kind chaosKind) *chaosTrees {
	c := &chaosTrees{treeEditor: &treeEditor{Rand: rand.New(rand.NewPCG(seed, 0))}, t: t, kind: kind, source: t.TempDir(), dest: t.TempDir(), allowed: make(map[string][]string)}
	c.chooseKeeps(seed)
	if kind != chaosDrained {
		c.onlySets = c.IntN(8) == 0
		c.deletes = !c.onlySets && c.IntN(2) == 0
	}
	if c.onlySets || kind == chaosContested || kind == chaosRewritten || c.IntN(2) == 0 || c.dest != c.volume {
		c.addSets()
	}
	if !c.onlySets {
		c.addSmallFiles()
		names := []string{"large", "data/large", "data/other"}
		if kind != chaosAlone { // such rounds have more runs, and should take no longer
			names = names[:2]
		}
		for _, name := range names[:1+c.IntN(len(names))] {
			c.addLargeFile(name)
		}
	}
	if kind == chaosDrained {
		c.writeAgain()
	}
	c.fillEarlier(rand.New(rand.NewPCG(seed, 1)))
	c.fresh = snapshot(t, c.source, false)
	for name, was := range snapshot(t, c.dest, false) {
		// Only --delete may replace a directory with a file.
		if is := c.fresh[name]; !c.deletes && is != "" && chaosIsDir(was) && !chaosIsDir(is) {
			must(t, os.RemoveAll(filepath.Join(c.dest, name)))
		}
	}
	c.old = snapshot(t, c.dest, false)
	if c.backups != "" {
		c.replaceable = c.readVersions(c.dest)
	}
	c.allowAll(c.old)
	c.allowAll(c.fresh)
	if kind == chaosContested || kind == chaosDrained && c.IntN(3) == 0 {
		c.addRival()
	}
	if kind == chaosDrained {
		c.precious = c.readVersions(c.source, c.rivalSource, c.dest)
	}
	return c
}

// describeFile is what a snapshot says of a regular file.
func describeFile(data []byte) string {
	return fmt.Sprintf("%s %d bytes %.8x", os.FileMode(0), len(data), sha256.Sum256(data))
}

func (c *chaosTrees) allow(name, description string) {
	if !slices.Contains(c.allowed[name], description) {
		c.allowed[name] = append(c.allowed[name], description)
	}
}

func (c *chaosTrees) allowAll(tree map[string]string) {
	for name, description := range tree {
		c.allow(name, description)
	}
}

// nextOutput returns a version of the sets that has not been seen yet.
func (c *chaosTrees) nextOutput() *output {
	o := newOutput(2+len(c.outputs), c.pieces, c.sameRoots)
	c.outputs = append(c.outputs, o)
	for name, text := range o.contents {
		c.allow(filepath.Join(chaosSetDir, name), describeFile([]byte(text)))
	}
	return o
}

func chaosIsDir(description string) bool { return strings.HasPrefix(description, "d") }

func (c *chaosTrees) addSets() {
	c.pieces, c.sameRoots = 1+c.IntN(3), c.IntN(3) == 0
	for i, top := range []string{c.source, c.dest}[:pickAtRandom(c.treeEditor, 1, 2, 2, 2)] {
		// Roots of one length get one time, so they must not differ.
		pieces := c.pieces
		if top == c.dest && !c.sameRoots {
			pieces = 1 + c.IntN(3)
		}
		o := newOutput(2-i, pieces, c.sameRoots)
		if c.onlySets || c.IntN(4) == 0 {
			o.contents["mesh.vtu"] += string(randomBytes(0, 3<<19))
		}
		o.save(c.t, filepath.Join(top, chaosSetDir))
		c.outputs = append(c.outputs, o)
	}
}

// addSmallFiles builds one tree at both ends, and edits the source's further.
func (c *chaosTrees) addSmallFiles() {
	seed, edits := c.Uint64(), c.IntN(12)
	var editor *treeEditor
	var dir mirrorDir
	for _, top := range []string{c.dest, c.source} {
		editor, dir = &treeEditor{Rand: rand.New(rand.NewPCG(seed, 0))}, mirrorDir{c.t, filepath.Join(top, "tree")}
		must(c.t, os.Mkdir(dir.top, 0o755))
		editor.edit(dir, edits)
	}
	editor.edit(dir, 1+c.IntN(10))
}

// addLargeFile makes one that is worth resuming, and now and then worth a journal.
func (c *chaosTrees) addLargeFile(name string) {
	size := 1<<20 + c.IntN(2<<20)
	if c.IntN(40) == 0 {
		size += 15 << 20
	}
	data := randomBytes(byte(c.Uint32()), size)
	if c.IntN(3) == 0 { // so that it compresses
		for i := range data {
			data[i] &= 3
		}
	}
	for range c.IntN(3) {
		clear(c.somePart(data, size))
	}
	switch c.IntN(4) {
	case 0:
		c.saveLarge(c.dest, name, randomBytes(byte(c.Uint32()), c.IntN(size)))
	case 1, 2: // it has changed in place, and perhaps grown or shrunk
		old := slices.Concat(data, randomBytes(0, 1<<18))[:pickAtRandom(c.treeEditor, size, size, size-c.IntN(1<<19), size+c.IntN(1<<18))]
		for range 1 + c.IntN(3) {
			c.scramble(old)
		}
		c.saveLarge(c.dest, name, old)
	}
	c.saveLarge(c.source, name, data)
	c.large = append(c.large, name)
}

// somePart is not empty unless data is, and often at one of its ends.
func (c *chaosTrees) somePart(data []byte, longest int) []byte {
	length := min(1+c.IntN(longest), len(data))
	start := pickAtRandom(c.treeEditor, 0, len(data)-length, c.IntN(len(data)-length+1), c.IntN(len(data)-length+1))
	return data[start : start+length]
}

func (c *chaosTrees) scramble(data []byte) {
	part := c.somePart(data, pickAtRandom(c.treeEditor, 1, 100_000))
	for i := range part {
		part[i] += 0x55
	}
}

// saveLarge leaves holes for the runs of zeros in half of the files.
func (c *chaosTrees) saveLarge(top, name string, data []byte) {
	path, sparse := filepath.Join(top, name), c.IntN(2) == 0
	write(c.t, path, nil)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(c.t, err)
	var offset int64
	for chunk := range slices.Chunk(data, 64<<10) {
		if !sparse || slices.ContainsFunc(chunk, func(b byte) bool { return b != 0 }) {
			_, err := f.WriteAt(chunk, offset)
			must(c.t, err)
		}
		offset += int64(len(chunk))
	}
	must(c.t, f.Truncate(offset))
	must(c.t, f.Close())
	must(c.t, os.Chtimes(path, time.Time{}, c.tick()))
}

// rewrite changes a file's contents in a way that its size and time need not show.
func (c *chaosTrees) rewrite(path string, change func(data []byte) []byte) {
	info, err := os.Lstat(path)
	must(c.t, err)
	data, err := os.ReadFile(path)
	must(c.t, err)
	must(c.t, os.WriteFile(path, change(data), 0))
	must(c.t, os.Chtimes(path, time.Time{}, info.ModTime()))
}

// damageStaged spoils the staged files and journals that a dead job has left.
func (c *chaosTrees) damageStaged(seen map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		// A .link may be another name of a finished file.
		if ext := filepath.Ext(name); c.isStaged(name) && (ext == ".part" || ext == ".jrnl") {
			c.t.Log("damaging", name)
			c.rewrite(filepath.Join(c.dest, name), func(data []byte) []byte {
				c.scramble(data)
				return pickAtRandom(c.treeEditor, data, data, data[:c.IntN(len(data)+1)], append(data, "more"...))
			})
		}
	}
}

// changeUnfinished rewrites the large source files that have not arrived.
func (c *chaosTrees) changeUnfinished(seen map[string]string) {
	for _, name := range c.large {
		if seen[name] != c.fresh[name] && !c.inEarlier[name] { // Otherwise its size and time would rightly pass for unchanged.
			c.t.Log("changing the source of", name)
			c.rewrite(filepath.Join(c.source, name), func(data []byte) []byte {
				c.scramble(data)
				clear(c.somePart(data, 1<<19))
				return data
			})
		}
	}
	c.fresh = snapshot(c.t, c.source, false)
	c.allowAll(c.fresh)
}

func (c *chaosTrees) isStaged(name string) bool {
	return c.allowed[name] == nil && strings.Contains("/"+name, "/.haul-") &&
		(!isBackup(name) || !strings.Contains(name, "/.haul-a.part")) // that is a user's file in the random trees
}

func (c *chaosTrees) isRoot(name string) bool {
	return len(c.outputs) > 0 && c.outputs[0].names[strings.TrimPrefix(name, chaosSetDir+"/")] != nil
}

// wantSound checks what must hold at any moment, and returns what it saw.
func (c *chaosTrees) wantSound() map[string]string {
	c.t.Helper()
	seen, members := snapshot(c.t, c.dest, false), make(map[string]string)
	for name, is := range seen {
		if c.isStaged(name) || c.kind == chaosDrained && isBackup(name) {
			continue
		} else if !slices.Contains(c.allowed[name], is) {
			c.t.Fatalf("%q is [%s], which is none of its versions %q", name, is, c.allowed[name])
		}
		if member, inSet := strings.CutPrefix(name, chaosSetDir+"/"); inSet && !chaosIsDir(is) {
			text, err := os.ReadFile(filepath.Join(c.dest, name))
			must(c.t, err)
			members[member] = string(text)
		}
	}
	for name, was := range c.old {
		// No rename can turn a file into a directory, and a root is away while its set is swapped.
		if is := c.fresh[name]; seen[name] == "" && is != "" && chaosIsDir(is) == chaosIsDir(was) && !c.isRoot(name) {
			c.t.Fatalf("%q is gone, and its new version is not there", name)
		}
	}
	if len(c.outputs) > 0 {
		if root := orphan(members, c.outputs...); root != "" {
			c.t.Fatalf("%s stands without its own members", root)
		}
	}
	c.wantKept()
	return seen
}

// wantDone checks that all has arrived, and that nothing else has come or gone.
func (c *chaosTrees) wantDone() {
	c.t.Helper()
	if c.kind == chaosDrained {
		c.wantDrained()
		return
	}
	c.wantKept()
	if c.deletes {
		wantMirror(c.t, c.source, c.dest)
		return
	}
	want := maps.Clone(c.old)
	maps.Copy(want, c.fresh)
	wantSnapshot(c.t, snapshot(c.t, c.dest, false), want)
	for name, is := range c.fresh {
		from, to := mirrorDir{c.t, c.source}.stat(name), mirrorDir{c.t, c.dest}.stat(name)
		if (from.Mode != to.Mode || from.Mtim != to.Mtim) && (!c.onlySets || !chaosIsDir(is)) {
			c.t.Fatalf("%q has mode %o and time %v, want %o and %v", name, to.Mode, to.Mtim, from.Mode, from.Mtim)
		}
	}
}

// wantAllNames checks a job that has succeeded although the source changed under it.
func (c *chaosTrees) wantAllNames(seen, atStart map[string]string) {
	c.t.Helper()
	for name, was := range atStart {
		if seen[name] != was && (seen[name] == "" || seen[name] == c.old[name]) {
			c.t.Fatalf("%q is [%s], which is older than the job", name, seen[name])
		}
	}
}

// workLeft estimates the next run, so that faults can be placed within it.
func (c *chaosTrees) workLeft(seen map[string]string) (files, bytes int) {
	for name, is := range c.fresh {
		if seen[name] != is && !chaosIsDir(is) {
			files, bytes = files+1, bytes+int(mirrorDir{c.t, c.source}.stat(name).Size)
		}
	}
	return files, bytes
}
