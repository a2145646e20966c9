package sets

import (
	"encoding/binary"

	"haul/internal/spill"
)

// Proofs calls visit for each version of a file that is safe at every destination, under its path in the job.
type Proofs func(visit func(path string, version uint64) error) error

// ProofList keeps any number of proofs. The zero value is ready, and it must be closed.
type ProofList struct{ log spill.Log }

// Add appends one.
func (l *ProofList) Add(path string, version uint64) error {
	_, err := l.log.Append(append(binary.BigEndian.AppendUint64(nil, version), path...))
	return err
}

// Each is a Proofs.
func (l *ProofList) Each(visit func(path string, version uint64) error) error {
	return eachRecord(&l.log, func(record []byte) error { return visit(string(record[8:]), binary.BigEndian.Uint64(record)) })
}

// Close releases the list.
func (l *ProofList) Close() { l.log.Close() }
