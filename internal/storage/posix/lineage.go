package posix

import (
	"os"

	"github.com/zeebo/xxh3"

	"haul/internal/storage"
)

// maxLineage is deeper than any real operand lies.
const maxLineage = 256

func hostname() string {
	name, _ := os.Hostname()
	return name
}

// placeHash stands for a directory, or for a name in it. Two processes get the same
// mark only for the same job, kernel and directory.
func placeHash(jobID uint64, dir storage.FileID, name string) uint64 {
	return xxh3.HashSeed(append(dir.Append([]byte(kernelID())), name...), jobID)
}

// lineage returns the marks of a directory and of those above it, as far as
// they can be searched.
func lineage(jobID uint64, dir int) (marks []uint64) {
	var below storage.FileID
	for fd, err := openAt(dir, ".", searchOnly, 0); err == nil; {
		current := fd
		if id, idErr := identify(current); idErr == nil && id != below && len(marks) < maxLineage {
			marks, below = append(marks, placeHash(jobID, id, "")), id
			fd, err = openAt(current, "..", searchOnly, 0)
		} else {
			err = os.ErrNotExist
		}
		closeQuietly(current)
	}
	return marks
}
