package overlap

import (
	"slices"
	"strings"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// markers says where the markers of one search lie. An answer refers to a marker by its position here.
type markers struct {
	dirs []string
	// backups comes after those in dirs. It is nil unless the backup directory needs a marker of its own.
	backups *storage.BackupMarker
}

var errMalformedFound = job.Violation("its answer about markers is malformed")

func isName(name string) bool {
	dir, _ := job.Split(name)
	return job.ValidPath(name) && name != "." && dir == "."
}

// note takes in a part of an answer about the markers in some directories.
func (g *Guard) note(found *job.Found, marked markers) error {
	for _, names := range found.Samples {
		if len(names) == 0 || len(names) > job.MaxSampleSize || slices.ContainsFunc(names, func(name string) bool { return !isName(name) }) {
			return errMalformedFound
		}
		if !g.walked && len(g.samples) < job.MaxSamples {
			g.samples = append(g.samples, names)
		}
	}
	for _, reply := range found.Replies {
		if reply.Marker < 0 || reply.Marker >= len(marked.dirs) || !staging.IsMarker(reply.Name) {
			return errMalformedFound
		}
		if g.marker.HasNames(g.ctx, marked.dirs[reply.Marker], []string{reply.Name}) {
			found.Shared = append(found.Shared, job.Shared{Marker: reply.Marker, Path: "."})
		}
	}
	for _, shared := range found.Shared {
		var err error
		switch {
		case shared.Marker < 0 || !job.ValidPath(shared.Path):
			err = errMalformedFound
		case shared.Marker < len(marked.dirs):
			err = g.noteShared(job.Join(marked.dirs[shared.Marker], shared.Path), shared)
		case shared.Marker > len(marked.dirs) || marked.backups == nil:
			err = errMalformedFound
		case g.receivesBackups(shared, marked.backups):
			err = storage.BackupsInSource(g.spec.Backup.Dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noteShared takes in a path of the destination that the source reaches. It refuses the
// whole job if that is the destination's top, or an operand where the job writes.
func (g *Guard) noteShared(path string, shared job.Shared) error {
	top, _, _ := strings.Cut(path, "/")
	switch {
	case shared.Via == job.ViaCopiedLink:
		return g.linked.Put(path, spill.Value{})
	case path == ".", shared.Via == job.ViaOperand && (shared.Path == "." || g.tops["."] || g.tops[top]):
		return storage.Overlapping(g.spec.Dest, "")
	}
	g.anyShared = true
	return g.shared.Put(path, spill.Value{})
}

// receivesBackups reports whether a backup could land on a part of the source, which was found at or below a marker.
// A source may lie in the backup directory, as long as the destination has nothing to keep under that path.
func (g *Guard) receivesBackups(shared job.Shared, marker *storage.BackupMarker) bool {
	switch {
	case shared.Via == job.ViaCopiedLink:
		return false
	case shared.Path == ".":
		return true
	case marker.Above:
		return false
	}
	top, _, _ := strings.Cut(shared.Path, "/")
	_, written := g.tops[top]
	if len(g.tops) == 1 { // Only a lone operand can take another name.
		for name := range g.tops {
			written = g.marker.LocalName(name) == top
		}
	}
	written = written || g.tops["."]
	dir, name := job.Split(shared.Path)
	return written && g.marker.HasNames(g.ctx, dir, []string{name})
}
