package integration

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// chaosKeeps is what a round keeps beside its destination, on the same disk: an earlier copy for --link-dest, and a --backup-dir.
type chaosKeeps struct {
	// earlier and backups are empty unless the round has them.
	earlier, backups string
	// earlierAtStart is what the earlier copy must stay, and inEarlier has the names that may be taken from it.
	earlierAtStart map[string]string
	inEarlier      map[string]bool
	// replaceable are the destination's versions before the round, each of which must stay there or among the backups.
	replaceable []fileVersion
}

// chaosDestName is the destination's name on the disk, in a round that keeps something beside it.
const chaosDestName = "new"

// chooseKeeps comes before the trees are made. Any five seeds in a row have each option alone, both, and twice neither.
func (c *chaosTrees) chooseKeeps(seed uint64) {
	c.volume = c.dest
	if seed%5 >= 3 || c.kind == chaosDrained { // A drain has backups of its own.
		return
	}
	c.dest = filepath.Join(c.volume, chaosDestName)
	must(c.t, os.Mkdir(c.dest, 0o755))
	if seed%5 != 0 {
		c.earlier = filepath.Join(c.volume, "earlier")
	}
	if seed%5 != 1 {
		c.backups = filepath.Join(c.volume, "backups")
		must(c.t, os.Mkdir(c.backups, 0o755))
	}
}

func (c *chaosTrees) copyTree(args ...string) {
	output, err := exec.CommandContext(c.t.Context(), "cp", append([]string{"-aT", "--remove-destination"}, args...)...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("cp %q: %v: %s", args, err, output)
	}
}

// fillEarlier makes the destination's old tree the earlier copy. The destination is then empty, has other files, or shares them with that copy.
func (c *chaosTrees) fillEarlier(random *rand.Rand) {
	if c.earlier == "" {
		return
	}
	c.copyTree(c.dest, c.earlier)
	start := random.IntN(4)
	if start < 3 {
		must(c.t, os.RemoveAll(c.dest))
		must(c.t, os.Mkdir(c.dest, 0o755))
	}
	if start == 2 {
		c.copyTree("--link", c.earlier, c.dest)
	}

	// Some of the source's files are unchanged, or have only another mode. In the sets that makes a root unchanged while its members differ, or the reverse.
	names := slices.Clone(c.large)
	if len(c.outputs) > 0 {
		for _, name := range slices.Sorted(maps.Keys(c.outputs[0].contents)) {
			names = append(names, filepath.Join(chaosSetDir, name))
		}
	}
	c.inEarlier = make(map[string]bool)
	for _, name := range slices.DeleteFunc(names, func(string) bool { return random.IntN(3) == 0 }) {
		to := filepath.Join(c.earlier, name)
		must(c.t, os.MkdirAll(filepath.Dir(to), 0o755))
		c.copyTree(filepath.Join(c.source, name), to)
		if random.IntN(4) == 0 {
			must(c.t, os.Chmod(to, 0o604))
		}
		c.inEarlier[name] = true
	}
	c.earlierAtStart = snapshot(c.t, c.earlier, true)
}

// keepFlags are for each job of the round.
func (c *chaosTrees) keepFlags() (flags []string) {
	up, below := "../", ""
	if c.onlySets { // The job's destination is the directory of the sets.
		up, below = "../../", "/"+chaosSetDir
	}
	if c.earlier != "" {
		flags = append(flags, "--link-dest="+up+filepath.Base(c.earlier)+below)
	}
	if c.backups != "" {
		flags = append(flags, "--backup-dir="+up+filepath.Base(c.backups))
	}
	return flags
}

// destIn returns the destination, given a location that stands for the disk and ends in a slash.
func (c *chaosTrees) destIn(volume string) string {
	if c.dest == c.volume {
		return volume
	}
	return volume + chaosDestName + "/"
}

// wantKept checks that the earlier copy is as it was, and that no old version is lost.
func (c *chaosTrees) wantKept() {
	c.t.Helper()
	if c.earlier != "" {
		wantSnapshot(c.t, snapshot(c.t, c.earlier, true), c.earlierAtStart)
	}
	if c.backups == "" {
		return
	}
	// An unchanged root gets no backup. If its job dies during the swap, it comes from the source again.
	held := c.readVersions(c.dest, c.backups)
	for _, v := range c.replaceable {
		name, _ := filepath.Rel(c.dest, v.name)
		isUnchangedRoot := c.isRoot(name) && c.old[name] == c.fresh[name]
		if !isUnchangedRoot && !slices.ContainsFunc(held, func(h fileVersion) bool { return bytes.Equal(h.data, v.data) }) {
			c.t.Fatalf("the old version of %q is lost: [%s]", name, describeFile(v.data))
		}
	}
}
