package ftp

import (
	"cmp"
	"encoding/binary"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
)

// catalog remembers the destination's directories, so that looking a file up
// takes no round trip. It is safe for concurrent use.
type catalog struct {
	mu sync.Mutex
	// records has each version of each node. A record begins with the position of the previous record
	// in its directory, so a directory's records form a chain. Positions count from 1.
	records spill.Log
	// current maps a path to the position of its node, or to 0 once it is gone. latest maps a directory to the end of its chain.
	current, latest spill.Table
	// complete has the directories whose every name is here.
	complete spill.Table
	// lookalikes has every name that has been in the catalog, or that addPlanned has been given.
	lookalikes lookalikes
	// err is the first failure of the tables, after which nothing that they say counts.
	err error
}

func (c *catalog) close() {
	c.records.Close()
	c.current.Close()
	c.latest.Close()
	c.complete.Close()
	c.lookalikes.close()
}

func (c *catalog) note(err error) { c.err = cmp.Or(c.err, err) }

func (c *catalog) put(dir string, n *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, _, err := c.latest.Get(dir)
	c.note(err)
	offset, err := c.records.Append(append(binary.BigEndian.AppendUint64(nil, before[0]), n.marshal()...))
	place := spill.Value{uint64(offset) + 1}
	c.note(cmp.Or(err, c.latest.Put(dir, place), c.current.Put(job.Join(dir, n.name()), place), c.lookalikes.add(dir, n.name())))
}

// addPlanned notes a name that is yet to be given.
func (c *catalog) addPlanned(dir, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.note(c.lookalikes.add(dir, name))
}

func (c *catalog) resemblance(dir, name string) (resemblance, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	like, err := c.lookalikes.of(dir, name)
	c.note(err)
	return like, c.err
}

func (c *catalog) remove(dir, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.note(c.current.Put(job.Join(dir, name), spill.Value{}))
}

// get returns nil for a name that it lacks.
func (c *catalog) get(dir, name string) (n *node, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	place, _, err := c.current.Get(job.Join(dir, name))
	c.note(err)
	if place[0] != 0 {
		n, _ = c.at(place[0])
	}
	return n, c.err
}

// at returns the node at a position, and the previous position in its chain. It notes a failure in err. The caller holds mu.
func (c *catalog) at(place uint64) (n *node, before uint64) {
	record, _, err := c.records.At(int64(place - 1))
	if err == nil {
		before = binary.BigEndian.Uint64(record)
		n, err = unmarshalNode(record[8:])
	}
	c.note(err)
	return n, before
}

// each visits a directory's nodes, and holds no lock while it does.
func (c *catalog) each(dir string, visit func(*node) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, _, err := c.latest.Get(dir)
	c.note(err)
	for place := last[0]; place != 0 && c.err == nil; {
		n, before := c.at(place)
		if c.err != nil {
			break
		}
		now, _, err := c.current.Get(job.Join(dir, n.name()))
		c.note(err)
		if now[0] == place {
			c.mu.Unlock()
			err = visit(n)
			c.mu.Lock()
		}
		if err != nil {
			return err
		}
		place = before
	}
	return c.err
}

func (c *catalog) markComplete(dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.note(c.complete.Put(dir, spill.Value{}))
}

func (c *catalog) isComplete(dir string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found, err := c.complete.Get(dir)
	c.note(err)
	return found
}
