package record

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/sums"
)

// Manifest is the file with the SHA-256 checksum of each file that a job has put at its destination, or found right there.
type Manifest struct {
	name, path string
	// adds says that the job takes only some of the destination's files, so that the lines of the others stay.
	adds bool

	// lines has a digest and then a path in each record. latest maps a path to the offset of its valid record, or to dropped.
	lines  spill.Log
	latest spill.Table
	// unsaved says that the file is out of date.
	unsaved bool
	// err is why the manifest would be wrong.
	err error
}

var dropped = spill.Value{0, 1}

// OpenManifest checks that a file can be written, and leaves it as it is. With adds it reads the lines that the file has.
func OpenManifest(name string, adds bool) (*Manifest, error) {
	m := &Manifest{name: name, path: Resolve(name), adds: adds}
	err := checkWritable(m.path)
	if err == nil && adds {
		err = m.load()
	}
	if err != nil {
		m.Close()
		return nil, failure(job.ErrUsage, "Manifest", name, err)
	}
	return m, nil
}

func (m *Manifest) load() error {
	info, err := os.Stat(m.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		m.unsaved = err != nil
		return nil
	}
	file, err := os.Open(m.path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = sums.Read(file, sums.SHA256, m.put)
	if refusal, ok := errors.AsType[*job.SettingError](err); ok {
		return fmt.Errorf("the job would add to it, but %s", job.AsError(refusal).Cause)
	}
	return err
}

// Close releases the manifest's tables.
func (m *Manifest) Close() {
	m.lines.Close()
	m.latest.Close()
}

// BeginAttempt says that the job is about to go through all its files, perhaps once more.
func (m *Manifest) BeginAttempt() {
	m.err = nil
	if !m.adds {
		m.Close()
		m.latest, m.unsaved = spill.Table{}, true
	}
}

// Note takes an event of the present attempt.
func (m *Manifest) Note(e job.Event) {
	switch {
	case m.err != nil:
	case e.Type == job.Summed:
		m.err, m.unsaved = m.addSummed(e), true
	case m.adds && (e.Type == job.Deleted || e.Type == job.Copied && e.Kind != job.File):
		m.err, m.unsaved = m.latest.Put(e.Path, dropped), true
	}
}

func (m *Manifest) addSummed(e job.Event) error {
	digest := e.Digest
	// The file may have changed after this name was hashed. The digest of its first name is that of what was sent.
	if first, known, _ := m.latest.Get(e.Target); e.Target != "" && known && first != dropped {
		line, _, err := m.lines.At(int64(first[0]))
		if err != nil {
			return err
		}
		digest = line[:sha256.Size]
	}
	if len(digest) != sha256.Size || !job.ValidPath(e.Path) {
		return fmt.Errorf("%s has no checksum, as it changed during the job", job.Printable(e.Path))
	}
	return m.put(e.Path, digest)
}

func (m *Manifest) put(path string, digest []byte) error {
	offset, err := m.lines.Append(append(digest[:sha256.Size:sha256.Size], path...))
	if err != nil {
		return err
	}
	return m.latest.Put(path, spill.Value{uint64(offset)})
}

// Save writes the manifest of a job that has returned an error. A job that was cut short does not replace a whole manifest with a part.
func (m *Manifest) Save(jobErr error) error {
	if !m.unsaved || !m.adds && !job.RanToEnd(jobErr) {
		return nil
	}
	err := m.err
	if err == nil {
		err = replace(m.path, m.writeLines)
	}
	if err != nil {
		return failure(job.ErrFailed, "Manifest", m.name, err)
	}
	m.unsaved = false
	return nil
}

func (m *Manifest) writeLines(w *bufio.Writer) error {
	for offset := int64(0); offset < m.lines.End(); {
		line, next, err := m.lines.At(offset)
		if err != nil {
			return err
		}
		digest, path := line[:sha256.Size], string(line[sha256.Size:])
		latest, _, err := m.latest.Get(path)
		if err == nil && latest == (spill.Value{uint64(offset)}) {
			_, err = w.WriteString(sums.Line(digest, path))
		}
		if err != nil {
			return err
		}
		offset = next
	}
	return nil
}
