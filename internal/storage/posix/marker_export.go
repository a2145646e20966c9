package posix

import (
	"context"

	"haul/internal/job"
	"haul/internal/storage"
)

// DescribeMarker describes the marker at a path, or returns nil if there is none. Describe hides markers
// like all staged files, but an FTP client has no other way to learn that its destination lies in the export.
func (e *Export) DescribeMarker(_ context.Context, path string) (marker *storage.Info) {
	parent, name := splitOperand(path)
	if !storage.IsMarker(name) || e.checkOperand(path) != nil {
		return nil
	}
	_ = e.following(parent+"/.", func(dir *directory, _ string) error { // Without the directory there is no marker.
		item, err := dir.look(name)
		if err == nil && (item.Kind == job.Dir || item.Kind == job.File && item.Size == 0) {
			marker = item
		}
		return err
	})
	return marker
}
