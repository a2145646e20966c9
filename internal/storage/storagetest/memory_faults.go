package storagetest

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"haul/internal/job"
	"haul/internal/storage"
)

// Op is one operation of a Memory.
type Op struct {
	// Name is that of the method, such as "WriteAt". Stage and Commit are one operation
	// for each file, and the syncing of each directory is an operation called "Sync".
	Name string
	// Path is relative to the top of the job.
	Path string
}

// OnlyReads is true for the common operations that change nothing.
func (op Op) OnlyReads() bool {
	return slices.Contains([]string{"Stat", "Lstat", "List", "Open", "ReadAt", "Locks", "ListRecords", "ReadRecord"}, op.Name)
}

// FailNth returns a Memory.Before that fails one operation. It counts from 1.
func FailNth(n int, err error) func(Op) error {
	var count atomic.Int64
	return func(Op) error {
		calls := count.Add(1)
		if calls == int64(n) {
			return err
		}
		return nil
	}
}

// checkRoom returns an error if so many more bytes do not fit. The caller holds mu.
func (m *Memory) checkRoom(size int64) error {
	if m.Capacity == 0 {
		return nil
	}
	for _, n := range m.nodes {
		if n.links > 0 {
			size += int64(len(n.data))
		}
	}
	if size > m.Capacity {
		return storage.NoRoomError{Full: true, Cause: &job.Error{Code: job.ErrFailed, Cause: "the destination is full", Remedy: "make room"}}
	}
	return nil
}

// PowerCut has the chance, from 0 to 1, that a change which has not been synced survives.
// The zero value loses all such changes. With both chances at 1, only the processes die.
type PowerCut struct {
	// Data is for each write to a file, and Names for each change to a directory.
	Data, Names float64
	Seed        uint64
}

// AfterPowerCut returns the storage as it would be found if it lost power now. No job
// runs on the result, and it has no faults. The Memory itself and its jobs carry on.
func (m *Memory) AfterPowerCut(cut PowerCut) *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	after := &Memory{nodes: make(map[inode]*node), running: make(map[uint64]bool), serial: m.serial, lastChange: m.lastChange}
	random := rand.New(rand.NewPCG(cut.Seed, 0))
	for found := []inode{rootInode}; len(found) > 0; found = found[1:] {
		id := found[0]
		if after.nodes[id] == nil {
			after.nodes[id] = m.nodes[id].afterPowerCut(cut, random)
			found = append(found, slices.Sorted(maps.Values(after.nodes[id].names))...)
		}
		after.nodes[id].links++
	}
	return after
}

// afterPowerCut returns a copy of a node that has no links yet.
func (n *node) afterPowerCut(cut PowerCut, random *rand.Rand) *node {
	chance := cut.Data
	if n.kind == job.Dir {
		chance = cut.Names
	}
	after := *n
	after.links, after.synced, after.unsynced = 0, n.synced.clone(), nil
	for _, c := range n.unsynced {
		if random.Float64() < chance {
			c(&after.synced)
		}
	}
	after.contents = after.synced.clone()
	return &after
}

func (c *contents) clone() contents { return contents{bytes.Clone(c.data), maps.Clone(c.names)} }
