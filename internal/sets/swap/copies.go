package swap

import (
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// knownCopies helps to tell a member from another job's version of it that has the same size and time. It is safe for concurrent use.
type knownCopies struct {
	mu sync.Mutex
	// identities has the identity of each file that is known to hold the source's version.
	identities spill.LazyTable
	// contended holds the paths that another job has been seen to write, and anyContended says that there are some.
	contended    spill.Table
	anyContended bool
	// ownTimes has the times of files that hold the source's version, and whose times the job may have no right to correct.
	ownTimes spill.Table
}

func (c *knownCopies) close() {
	c.identities.Close()
	c.contended.Close()
	c.ownTimes.Close()
}

// hasIdentity is false on storage that tells only a file's size and time, such as an FTP server.
func hasIdentity(file *storage.Info) bool { return file.ChangeTime != job.Time{} }

func (c *knownCopies) noteIdentity(path string, id storage.FileID) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.identities.Put(path, spill.Value{id.Device, id.Inode})
}

// noteEqual takes a file at the destination whose contents have proved to be the source's.
func (c *knownCopies) noteEqual(path string, existing *storage.Info) error {
	if !hasIdentity(existing) {
		return nil
	}
	return c.noteIdentity(path, existing.ID)
}

// recognize reports whether a copy of a path is known, and whether that is the file which is there now.
func (c *knownCopies) recognize(path string, existing *storage.Info) (known, same bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, known, err := c.identities.Get(path)
	return known, known && value == spill.Value{existing.ID.Device, existing.ID.Inode}, err
}

func timeValue(t job.Time) spill.Value { return spill.Value{uint64(t.Sec), uint64(t.Nsec)} }

func (c *knownCopies) noteOwnTime(path string, t job.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ownTimes.Put(path, timeValue(t))
}

// keptTime reports whether a file still has the time that noteOwnTime was given. If the table fails, the file counts as changed.
func (c *knownCopies) keptTime(path string, existing *storage.Info) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, found, _ := c.ownTimes.Get(path)
	return found && value == timeValue(existing.ModTime)
}

func (c *knownCopies) noteContended(path string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.anyContended = true
	return c.contended.Put(path, spill.Value{})
}

func (c *knownCopies) isContended(path string) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found, err := c.contended.Get(path)
	return found, err
}

func (c *knownCopies) anyIsContended() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.anyContended
}
