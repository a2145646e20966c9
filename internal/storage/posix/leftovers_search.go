package posix

import (
	"context"
	"io/fs"
	"strings"

	"haul/internal/job"
	"haul/internal/spill"
)

// ReportLeftovers gives notice of the staged files that stay.
func (d *Dest) ReportLeftovers(ctx context.Context, covers func(dir string) bool) {
	d.searchLeftovers(ctx, covers)
	d.tellOfLeftovers()
}

// searchLeftovers looks for staged files in the directories below the job's that the source
// lacks, since an earlier run may have written there before the source changed. Such trees
// may be large, so it does nothing unless this job has met the lease of a run that was cut.
func (d *Dest) searchLeftovers(ctx context.Context, covers func(dir string) bool) {
	if !d.lease.followsCutRun {
		return
	}
	var queue spill.Log
	defer queue.Close()
	_, err := queue.Append([]byte("."))
	for offset := int64(0); err == nil && offset < queue.End() && ctx.Err() == nil; {
		var record []byte
		record, offset, err = queue.At(offset)
		if err != nil {
			return
		}
		path := string(record)
		isExtra := path != "." && !covers(path)
		// Beside the job's own names, the top may hold anything.
		inJob := path != "." || covers(".")
		if isExtra {
			d.FindLeftovers(ctx, path)
		}
		d.eachSubdir(path, func(subdir string) {
			if err == nil && (inJob || covers(subdir)) {
				_, err = queue.Append([]byte(subdir))
			}
		})
	}
}

// eachSubdir passes over what cannot be read.
func (d *Dest) eachSubdir(path string, visit func(subdir string)) {
	_ = d.dirs.with(path, func(dir *directory) error {
		return eachEntry(dir.fd, func(entries []fs.DirEntry) error {
			for _, entry := range entries {
				if entry.IsDir() && !strings.HasPrefix(entry.Name(), stagingPrefix) {
					visit(job.Join(path, entry.Name()))
				}
			}
			return nil
		})
	})
}
