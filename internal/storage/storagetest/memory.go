package storagetest

import (
	"errors"
	"io/fs"
	"maps"
	"strings"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/storage"
)

// Memory is a storage.Backend that keeps its files in memory. It is also the shortest complete example of a back end:
//
//	memory_source.go  Source
//	memory_dest.go    WriteFS and Linker
//	memory_writer.go  Writer and Reader
//	memory_resume.go  hidden names, and Resumer
//	memory_sets.go    Swapper and Locker
//	memory_group.go   Grouper
//	memory_snapshot.go  Snapshots
//
// It makes little more durable than the contract demands, so a caller that relies on more loses data in AfterPowerCut.
// This file has the storage itself, for which a real back end has a kernel or a server.
type Memory struct {
	// Before, unless nil, is called ahead of each operation, on the caller's goroutine and without
	// any lock. If it returns an error, the operation fails with that. Set it while no job runs.
	Before func(Op) error
	// Capacity, unless 0, is the most bytes that all files together may have. Set it while no job runs.
	Capacity int64

	// mu guards the rest, all nodes, and the state of the jobs that are open.
	mu    sync.Mutex
	nodes map[inode]*node
	// serial numbers the nodes, the jobs and the hidden names.
	serial uint64
	// running has the numbers of the jobs that are open.
	running map[uint64]bool
	// lastChange is the latest change time that has been given out.
	lastChange time.Time
}

// inode is the number of a node. No node has the number 0.
type inode uint64

const rootInode inode = 1

// node is a file, a directory or a symlink. Its metadata is durable at once, and its contents after sync.
type node struct {
	id                  inode
	kind                job.Kind
	mode                uint32
	target              string
	modTime, changeTime job.Time
	links               uint64

	// contents is what programs see. It is the result of making the unsynced changes to synced.
	contents
	synced   contents
	unsynced []change
}

// contents is the data of a file, or the names in a directory.
type contents struct {
	data  []byte
	names map[string]inode
}

// change is a write or a rename. A power cut keeps it or loses it as a whole.
type change func(*contents)

func (c *contents) grow(size int64) {
	c.data = append(c.data, make([]byte, max(size-int64(len(c.data)), 0))...)
}

// NewMemory returns empty storage.
func NewMemory() *Memory {
	m := &Memory{nodes: make(map[inode]*node), running: make(map[uint64]bool)}
	m.newNode(job.Dir).links = 1
	return m
}

// Optional has only a Renamer.
func (m *Memory) Optional() storage.BackendOptional {
	return storage.BackendOptional{Renamer: memoryRenamer{m}}
}

// Close does nothing, so that many jobs can use one Memory.
func (m *Memory) Close() {}

// do carries out one operation under the lock, unless Before fails it.
func (m *Memory) do(name, path string, operation func() error) error {
	if m.Before != nil {
		if err := m.Before(Op{name, path}); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return operation()
}

// The methods below need the caller to hold mu.

func (m *Memory) nextSerial() uint64 {
	m.serial++
	return m.serial
}

func (m *Memory) newNode(kind job.Kind) *node {
	n := &node{id: inode(m.nextSerial()), kind: kind, mode: 0o755}
	n.names, n.synced.names = make(map[string]inode), make(map[string]inode)
	m.nodes[n.id] = n
	m.touch(n)
	return n
}

// touch gives a node a change time that no node has had.
func (m *Memory) touch(n *node) {
	now := time.Now().Round(0)
	if !now.After(m.lastChange) {
		now = m.lastChange.Add(time.Nanosecond)
	}
	m.lastChange = now
	n.changeTime = job.Time{Sec: now.Unix(), Nsec: int64(now.Nanosecond())}
}

func (m *Memory) change(n *node, c change) {
	c(&n.contents)
	n.unsynced = append(n.unsynced, c)
	m.touch(n)
	n.modTime = n.changeTime
}

func (n *node) sync() {
	for _, c := range n.unsynced {
		c(&n.synced)
	}
	n.unsynced = nil
}

// find returns the node at a path, or nil. It follows no symlink.
func (m *Memory) find(path string) *node {
	n := m.nodes[rootInode]
	for name := range strings.SplitSeq(path, "/") {
		if n != nil && name != "." {
			n = m.nodes[n.names[name]]
		}
	}
	return n
}

func (m *Memory) findDir(path string) (*node, error) {
	dir := m.find(path)
	if dir == nil || dir.kind != job.Dir {
		return nil, fs.ErrNotExist
	}
	return dir, nil
}

// setNames changes some names of a directory in one step. A name that is given the inode 0 is removed.
func (m *Memory) setNames(dir *node, names map[string]inode) {
	for name, id := range names {
		if old := m.nodes[dir.names[name]]; old != nil {
			old.links--
			m.touch(old)
		}
		if id != 0 {
			m.nodes[id].links++
			m.touch(m.nodes[id])
		}
	}
	m.change(dir, func(c *contents) {
		maps.Copy(c.names, names)
		maps.DeleteFunc(c.names, func(_ string, id inode) bool { return id == 0 })
	})
}

// link gives a node a name, in place of what has that name.
func (m *Memory) link(path string, n *node) error {
	parent, name := job.Split(path)
	dir, err := m.findDir(parent)
	if err == nil {
		m.setNames(dir, map[string]inode{name: n.id})
	}
	return err
}

var errNotEmpty = errors.New("the directory is not empty")

// unlink removes a name, if it is there.
func (m *Memory) unlink(path string) error {
	n := m.find(path)
	if n == nil {
		return nil
	}
	if len(n.names) > 0 {
		return errNotEmpty
	}
	parent, name := job.Split(path)
	m.setNames(m.find(parent), map[string]inode{name: 0})
	return nil
}

// rename gives a node another name in the same directory.
func (m *Memory) rename(path, newName string) error {
	n := m.find(path)
	if n == nil {
		return fs.ErrNotExist
	}
	parent, name := job.Split(path)
	if old := m.find(job.Join(parent, newName)); old != nil && len(old.names) > 0 {
		return storage.ErrDirInTheWay
	}
	m.setNames(m.find(parent), map[string]inode{name: 0, newName: n.id})
	return nil
}

// makeDirs makes a directory and those above it, durably.
func (m *Memory) makeDirs(path string) error {
	if m.find(path) != nil {
		_, err := m.findDir(path)
		return err
	}
	parent, _ := job.Split(path)
	if err := m.makeDirs(parent); err != nil {
		return err
	}
	defer m.find(parent).sync()
	return m.link(path, m.newNode(job.Dir))
}

// describe returns nil for a nil node.
func (n *node) describe(path string) *storage.Info {
	if n == nil {
		return nil
	}
	return &storage.Info{
		Entry:      job.Entry{Path: path, Kind: n.kind, Size: int64(len(n.data)), Mode: n.mode, ModTime: n.modTime, Target: n.target},
		ID:         storage.FileID{Inode: uint64(n.id)},
		ChangeTime: n.changeTime,
		Links:      n.links,
	}
}
