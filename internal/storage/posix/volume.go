package posix

import (
	"runtime"

	"haul/internal/storage"
)

type storageClass int

const (
	// sharedStorage is a network or parallel file system, or one that is unknown.
	sharedStorage storageClass = iota
	localStorage
	memoryStorage
)

// parallelism is how many requests to keep in flight: many where each waits for
// a server, and few for a local disk.
func (c storageClass) parallelism() int {
	switch c {
	case sharedStorage:
		return 32
	case localStorage:
		return min(max(runtime.GOMAXPROCS(0), 4), 16)
	default:
		return min(max(runtime.GOMAXPROCS(0), 2), 16)
	}
}

// metadataParallelism is the same for lookups and renames, which in memory only contend.
func (c storageClass) metadataParallelism() int {
	if c == memoryStorage {
		return 1
	}
	return c.parallelism()
}

func (c storageClass) caps() storage.Caps {
	return storage.Caps{IO: c.parallelism(), Metadata: c.metadataParallelism()}
}
