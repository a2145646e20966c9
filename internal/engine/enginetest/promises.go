package enginetest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"haul/internal/storage/storagetest"
)

// Root returns the contents of a root that names members by their paths from its own directory.
func Root(version int, members ...string) string {
	var text strings.Builder
	for _, member := range members {
		fmt.Fprintf(&text, `<DataSet file="%s"/>`, member)
	}
	return fmt.Sprintf(`<!-- v%d --><VTKFile type="Collection"><Collection>%s</Collection></VTKFile>`, version, &text)
}

var memberPattern = regexp.MustCompile(`<DataSet file="([^"]*)"/>`)

// Output returns a version of a simulation's output: a set of two sets that share a member,
// a set whose members lie in a directory of their own, and a file of no set.
func Output(version, pieces int) storagetest.Files {
	files := storagetest.Files{"flow.pvd": Root(version, "step0/data.pvd", "step1/data.pvd")}
	add := func(name string) { files[name] = fmt.Sprintf("v%d of %s", version, name) }
	add("mesh.vtu")
	add("log")
	step, dump := []string{"../mesh.vtu"}, []string(nil)
	for i := range pieces {
		piece := fmt.Sprintf("p%d.vtu", i)
		step, dump = append(step, piece), append(dump, "dump/ranks/"+piece)
		add("step0/" + piece)
		add("step1/" + piece)
		add("dump/ranks/" + piece)
	}
	files["step0/data.pvd"], files["step1/data.pvd"], files["dump.pvd"] = Root(version, step...), Root(version, step...), Root(version, dump...)
	return files
}

// RandomOutputs returns a Mirror between two versions of Output. The seed chooses how many pieces each has, which
// files are unchanged, whether the destination has the dump, and whether two members are one file.
func RandomOutputs(seed uint64) Mirror {
	random := rand.New(rand.NewPCG(seed, 0))
	old, fresh := Output(1, 1+random.IntN(3)), Output(2, 1+random.IntN(3))
	if random.IntN(2) == 0 {
		maps.DeleteFunc(old, func(path, _ string) bool { return strings.HasPrefix(path, "dump") })
	}
	m := NewMirror(nil, fresh, old)
	for _, name := range slices.Sorted(maps.Keys(old)) {
		if random.IntN(4) == 0 && fresh[name] != "" {
			m.To.Put(2, storagetest.Files{name: strings.Replace(old[name], "v1", "v2", 1)})
			if m.To.Files()[name] != fresh[name] { // This root names other members than the new one.
				m.To.Put(1, storagetest.Files{name: old[name]})
			}
		}
	}
	if random.IntN(2) == 0 {
		m.From.Link("dump/ranks/p0.vtu", "step1/p0.vtu")
	}
	return m
}

// BrokenPromise says what is wrong with a destination that is on its way from one version to another, or returns "".
// A name must hold one of the versions whole. It may be absent only if a version lacks it, or if it is a root.
// A root must stand over the members of its own version.
func BrokenPromise(found, old, fresh storagetest.Files) string {
	found = found.Visible()
	for name, text := range found {
		if strings.HasSuffix(name, "/") {
			continue
		}
		if !hasSet(found, old, name) && !hasSet(found, fresh, name) {
			return fmt.Sprintf("%s holds %.40q, which is partial or stands over the wrong members", name, text)
		}
	}
	for name, text := range old {
		_, isThere := found[name]
		if _, stays := fresh[name]; stays && !isThere && !memberPattern.MatchString(text) && !strings.HasSuffix(name, "/") {
			return name + " has gone"
		}
	}
	return ""
}

// hasSet reports whether a file, and all that it names, are those of one version.
func hasSet(found, version storagetest.Files, name string) bool {
	want, inVersion := version[name]
	if got, isThere := found[name]; !inVersion || !isThere || got != want {
		return false
	}
	return !slices.ContainsFunc(memberPattern.FindAllStringSubmatch(want, -1), func(member []string) bool {
		return !hasSet(found, version, path.Join(path.Dir(name), member[1]))
	})
}

// PowerCuts checks what a destination would hold if it lost power ahead of each of its operations.
type PowerCuts struct {
	t          *testing.T
	disk       *storagetest.Memory
	old, fresh storagetest.Files

	mu     sync.Mutex
	random *rand.Rand
	// outcomes has the storage after one cut of each kind. Two are alike if they leave the same files, and as many hidden ones.
	outcomes map[string]*storagetest.Memory
}

// CutPower watches the destination of a Mirror, which may be on its way from the old version already.
func CutPower(t *testing.T, m Mirror, old storagetest.Files, seed uint64) *PowerCuts {
	p := &PowerCuts{t: t, disk: m.To, old: old, fresh: m.From.Files(), random: rand.New(rand.NewPCG(seed, 1)), outcomes: make(map[string]*storagetest.Memory)}
	m.To.Before = p.Before
	return p
}

// Before is the storagetest.Memory.Before that CutPower sets. It fails no operation.
func (p *PowerCuts) Before(op storagetest.Op) error {
	if op.OnlyReads() { // The cuts ahead of the next change find the same storage.
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, cut := range []storagetest.PowerCut{
		{},
		{Names: 1},
		{Names: 1, Data: 1},
		{Names: 0.5, Data: 0.5, Seed: p.random.Uint64()},
		{Names: 0.8, Data: 0.5, Seed: p.random.Uint64()},
	} {
		after := p.disk.AfterPowerCut(cut)
		files := after.Files()
		key := fmt.Sprint(len(files), map[string]string(files.Visible()))
		if p.outcomes[key] != nil || p.t.Failed() {
			continue
		}
		p.outcomes[key] = after
		if broken := BrokenPromise(files, p.old, p.fresh); broken != "" {
			p.t.Errorf("after the power cut %+v ahead of %v, %s:%v", cut, op, broken, files)
		}
	}
	return nil
}

// Outcomes returns the states in which the cuts so far have left the storage, one of each kind.
func (p *PowerCuts) Outcomes() []*storagetest.Memory {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.outcomes))
}
