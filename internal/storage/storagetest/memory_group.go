package storagetest

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

const (
	// groupPrefix and a group's name make up the name of its directory in the top, which holds its records.
	groupPrefix = staging.Prefix + "group-"
	// memberFormat has the number of a member, and that of its job.
	memberFormat = "here-%d-%d"
)

// memoryGroup is one member's view of its group. All groups in one top count as writing the same names.
type memoryGroup struct {
	d *memoryDest
	// dir is the path of the group's directory in the Memory.
	dir, self string
	// restAbandoned is guarded by the Memory's lock.
	restAbandoned bool
}

func (d *memoryDest) Join(_ context.Context, group string, number int, _ storage.Role) (storage.Group, error) {
	g := &memoryGroup{d: d, dir: job.Join(d.top, groupPrefix+group), self: fmt.Sprintf(memberFormat, number, d.number)}
	return g, d.at("Join", group, func(string) error {
		d.group = g
		must(d.m.makeDirs(g.dir))
		return d.m.link(job.Join(g.dir, g.self), d.m.newNode(job.File))
	})
}

// groups maps the name of each group in the top to whether it has a live member. The caller holds the lock.
func (d *memoryDest) groups() map[string]bool {
	live := make(map[string]bool)
	for dir, id := range d.m.find(d.top).names {
		if group, isGroup := strings.CutPrefix(dir, groupPrefix); isGroup {
			live[group] = slices.ContainsFunc(slices.Collect(maps.Keys(d.m.nodes[id].names)), func(name string) bool {
				member, isMember := d.m.member(name)
				return isMember && !member.Dead
			})
		}
	}
	return live
}

func (d *memoryDest) hasLiveGroup() bool {
	return slices.Contains(slices.Collect(maps.Values(d.groups())), true)
}

func (d *memoryDest) removeDeadGroups() {
	for group, live := range d.groups() {
		if !live {
			d.m.setNames(d.m.find(d.top), map[string]inode{groupPrefix + group: 0})
		}
	}
}

func (m *Memory) member(name string) (member storage.Member, ok bool) {
	var jobNumber uint64
	_, err := fmt.Sscanf(name, memberFormat, &member.Number, &jobNumber)
	member.Dead = !m.running[jobNumber]
	return member, err == nil
}

// do is Memory.do for the group's directory. It does nothing once that has been removed.
func (g *memoryGroup) do(op, record string, operation func(dir *node)) error {
	return g.d.m.do(op, record, func() error {
		if dir := g.d.m.find(g.dir); dir != nil {
			operation(dir)
		}
		return nil
	})
}

// try is do for a method that reports no failure.
func (g *memoryGroup) try(op, record string, operation func(dir *node)) {
	_ = g.do(op, record, operation)
}

func (g *memoryGroup) Groups(context.Context) (names []string) {
	g.try("Groups", ".", func(*node) { names = slices.Sorted(maps.Keys(g.d.groups())) })
	return names
}

func (g *memoryGroup) Remove(context.Context) error {
	return g.do("RemoveGroup", ".", func(*node) {
		g.d.m.setNames(g.d.m.find(g.d.top), map[string]inode{path.Base(g.dir): 0})
		g.d.removeDeadGroups()
	})
}

func (g *memoryGroup) Close() { g.Leave() }

func (g *memoryGroup) List(context.Context) (names []string, err error) {
	err = g.do("ListRecords", ".", func(dir *node) { names = slices.Sorted(maps.Keys(dir.names)) })
	return names, err
}

func (g *memoryGroup) Read(_ context.Context, name string) (contents []byte) {
	g.try("ReadRecord", name, func(dir *node) {
		if record := g.d.m.nodes[dir.names[name]]; record != nil {
			contents = bytes.Clone(record.data)
		}
	})
	return contents
}

func (g *memoryGroup) Create(_ context.Context, name string, contents []byte) (made bool, err error) {
	err = g.do("CreateRecord", name, func(dir *node) {
		made = dir.names[name] == 0
		if made {
			g.put(dir, name, contents)
		}
	})
	return made, err
}

func (g *memoryGroup) Replace(_ context.Context, name string, contents []byte) error {
	return g.do("ReplaceRecord", name, func(dir *node) { g.put(dir, name, contents) })
}

func (g *memoryGroup) Overwrite(ctx context.Context, name string, contents []byte) error {
	return g.Replace(ctx, name, contents)
}

func (g *memoryGroup) put(dir *node, name string, contents []byte) {
	record := g.d.m.newNode(job.File)
	record.data, record.synced.data = bytes.Clone(contents), bytes.Clone(contents)
	g.d.m.setNames(dir, map[string]inode{name: record.id})
}

func (g *memoryGroup) Sync(context.Context) error { return g.do("Sync", g.dir, (*node).sync) }

func (g *memoryGroup) Self() string { return g.self }

func (g *memoryGroup) Member(name string) (storage.Member, bool) {
	g.d.m.mu.Lock()
	defer g.d.m.mu.Unlock()
	return g.d.m.member(name)
}

func (g *memoryGroup) HasDied(_ context.Context, name string) bool {
	member, isMember := g.Member(name)
	return isMember && member.Dead
}

// KeepAlive and Inherit have nothing to do, since the death of every job shows.
func (g *memoryGroup) KeepAlive(context.Context) {}
func (g *memoryGroup) Inherit([]string)          {}

func (g *memoryGroup) Leave() {
	g.try("Leave", g.self, func(dir *node) { g.d.m.setNames(dir, map[string]inode{g.self: 0}) })
}

// sharedName is the same in all members.
func sharedName(kind hiddenKind, e *job.Entry) hiddenName {
	return hiddenName{kind: kind, file: fileHash(e), version: xxh3.HashString(fmt.Sprint(e.Size, e.ModTime, e.ChangeStamp))}
}

// findShared returns the path in the Memory of a shared file, and its node or nil. The caller holds the lock.
func (g *memoryGroup) findShared(kind hiddenKind, e *job.Entry) (string, *node) {
	full := g.d.hiddenPath(storage.Staged{Path: e.Path, Name: sharedName(kind, e).String()})
	return full, g.d.m.find(full)
}

func (g *memoryGroup) Key(e *job.Entry) string { return fmt.Sprint(e.Path, sharedName(sharedFile, e)) }

func (g *memoryGroup) Hold(_ context.Context, file storage.Staged, e *job.Entry) error {
	return g.d.at("Hold", e.Path, func(string) error { return g.d.m.rename(g.d.hiddenPath(file), sharedName(sharedFile, e).String()) })
}

func (g *memoryGroup) Holds(_ context.Context, e *job.Entry) (holds bool) {
	g.d.sweep("Holds", e.Path, func() {
		_, n := g.findShared(sharedFile, e)
		holds = n != nil
	})
	return holds
}

func (g *memoryGroup) OpenPart(_ context.Context, e *job.Entry) (part storage.Part, err error) {
	err = g.d.at("OpenPart", e.Path, func(string) (err error) {
		var w *memoryWriter
		if _, n := g.findShared(sharedPart, e); n != nil {
			w, part.Kept = g.d.newWriter(e, sharedName(sharedPart, e), n), ranges.Set{*e.Part}
		} else {
			w, err = g.d.create(e, sharedName(sharedPart, e))
		}
		if err == nil {
			part.Writer, part.Name = partWriter{w}, fmt.Sprint(w.node.id)
		}
		return err
	})
	return part, err
}

// partWriter writes a part of a file that belongs to the whole group.
type partWriter struct{ *memoryWriter }

func (w partWriter) Seal() error    { return w.sync("Seal") }
func (w partWriter) Discard()       { w.end() }
func (w partWriter) KeepForResume() { w.end() }

func (g *memoryGroup) Take(_ context.Context, e *job.Entry, name string) (w storage.Writer) {
	kind := sharedPart
	if name == "" {
		kind = sharedFile
	}
	g.d.sweep("Take", e.Path, func() {
		full, n := g.findShared(kind, e)
		if n != nil && n.links == 1 && (name == "" || name == fmt.Sprint(n.id)) {
			own := g.d.newName(stagedData, e)
			must(g.d.m.rename(full, own.String()))
			w = g.d.newWriter(e, own, n)
		}
	})
	return w
}

func (g *memoryGroup) AbandonRest() {
	g.d.m.mu.Lock()
	defer g.d.m.mu.Unlock()
	g.restAbandoned = true
}
