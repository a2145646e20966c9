package settle

import (
	"context"
	"encoding/binary"

	"haul/internal/spill"
	"haul/internal/storage"
)

// Proofs calls visit for each file that every destination has confirmed, with its path in the job and the version that was confirmed.
type Proofs func(visit func(path string, version uint64) error) error

// ProofList keeps any number of proofs. The zero value is ready, and it must be closed.
type ProofList struct{ log spill.Log }

// Add appends a proof.
func (l *ProofList) Add(path string, version uint64) error {
	_, err := l.log.Append(append(binary.BigEndian.AppendUint64(nil, version), path...))
	return err
}

// Each is a Proofs.
func (l *ProofList) Each(visit func(path string, version uint64) error) error {
	return l.log.Each(context.Background(), func(record []byte) error { return visit(string(record[8:]), binary.BigEndian.Uint64(record)) })
}

// Close releases the list.
func (l *ProofList) Close() { l.log.Close() }

// versionInUse takes the place of a file's version in a proof if a writer could change the file without a trace.
const versionInUse = 1

// WithVersions takes over the source of a job with job.Spec.Confirm. In the result each entry has its
// version, which the destination returns as proof, and the names of one file are listed as separate files.
func WithVersions(source storage.Source) storage.Source { return versionedSource{source} }

type versionedSource struct{ storage.Source }

func (s versionedSource) withVersion(item *storage.Info) *storage.Info {
	item.SourceVersion, item.Linked = item.NewSourceVersion(), false
	// Such a writer may change the file after its copy is confirmed, and be gone before the removal looks for it.
	if writers := s.Optional().Writers; writers != nil && writers.HasHiddenWriter(item) {
		item.SourceVersion.Version = versionInUse
	}
	return item
}

func (s versionedSource) Stat(ctx context.Context, path string) *storage.Info {
	return s.withVersion(s.Source.Stat(ctx, path))
}

func (s versionedSource) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return s.Source.Scan(ctx, func(item *storage.Info) error { return emit(s.withVersion(item)) })
}
