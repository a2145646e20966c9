package posix

import (
	"iter"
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
// hash only for the same job, kernel and directory.
func placeHash(jobID uint64, dir storage.FileID, name string) uint64 {
	return xxh3.HashSeed(append(dir.Append([]byte(kernelID())), name...), jobID)
}

// lineage returns the placeHash of each of a directory's ancestors.
func lineage(jobID uint64, dir int) (hashes []uint64) {
	for _, id := range ancestors(dir) {
		hashes = append(hashes, placeHash(jobID, id, ""))
		if len(hashes) == maxLineage {
			break
		}
	}
	return hashes
}

// ancestors yields a directory and those above it, as far as they can be searched. Each descriptor lasts until the next is yielded.
func ancestors(dir int) iter.Seq2[int, storage.FileID] {
	return func(yield func(int, storage.FileID) bool) {
		var below storage.FileID
		fd, err := openAt(dir, ".", searchOnly, 0)
		for err == nil {
			id, idErr := identify(fd)
			if idErr != nil || id == below || !yield(fd, id) {
				closeQuietly(fd)
				return
			}
			child := fd
			below = id
			fd, err = openAt(child, "..", searchOnly, 0)
			closeQuietly(child)
		}
	}
}
