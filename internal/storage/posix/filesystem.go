package posix

import (
	"runtime"

	"haul/internal/storage"

	"golang.org/x/sys/unix"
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

// metadataParallelism is the same for scans and for changes of names, which in memory only contend.
func (c storageClass) metadataParallelism() int {
	if c == memoryStorage {
		return 1
	}
	return c.parallelism()
}

const (
	// leastRequest is the size of request from which a disk's cost for each one no longer counts.
	leastRequest = 1 << 20
	// largestRequest is the largest block of GPFS.
	largestRequest = 16 << 20
)

// capsOf returns the class of the storage that a file or directory lies on, and the requests that suit that storage.
func capsOf(fd int) (storageClass, storage.Caps) {
	fs := fileSystemOf(fd)
	return fs.class, fs.capsFor(fd)
}

// capsFor returns the requests that suit a file or directory on this file system.
func (fs fileSystem) capsFor(fd int) storage.Caps {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st) // Without it, the file system's own word counts.
	return fs.class.caps(max(fs.transferSize, int(st.Blksize)))
}

// caps makes a request a whole number of the storage's preferred transfers, if a power of two can be.
func (c storageClass) caps(transferSize int) storage.Caps {
	caps := storage.Caps{IO: c.parallelism(), Metadata: c.metadataParallelism(), Lookups: c.parallelism()}
	if c == memoryStorage {
		return caps
	}
	caps.Request = leastRequest
	for caps.Request < min(transferSize, largestRequest) {
		caps.Request *= 2
	}
	return caps
}

// fileSystem is what is known about a type of file system. The zero value suits one that is unknown.
type fileSystem struct {
	class storageClass
	// transferSize is the size of request that it prefers: a block of GPFS, an object of Ceph, or an RPC of NFS or Lustre.
	transferSize int
	// hasLayouts says that it is Lustre.
	hasLayouts bool
	// readsThroughCache says that a read uses the pages that have been read ahead. BeeGFS fetches them a second time.
	readsThroughCache bool
	// reportsHoles says that SEEK_DATA never skips data. GPFS, ZFS and macOS have all
	// done so in some versions, and NFS, overlays and FUSE pass on what lies below them.
	reportsHoles bool
	// clones says that a clone is either exact or refused. No checksum covers one, and ZFS has made wrong ones in some versions.
	clones bool
	// showsWriters says that all who write to it run on this host, where a lease shows them.
	showsWriters bool
	maps         mapTracking
	// datesNames says that each change to a directory's names moves its change time at once, for every host that asks.
	// A FUSE mount of an object store has no such time, and GPFS may pass it on late.
	datesNames bool
	// writersSetTimes says that a file's times come from the clock of the host that has written it.
	writersSetTimes bool
	// cachesListings says that a lookup may be answered from an old listing, and so miss a name that another route has made.
	cachesListings bool
	// cachesAttributes says that a plain stat may miss what another host has done. Lustre and GPFS keep their caches coherent.
	cachesAttributes bool
	// inventsInodes says that a file's inode number may change while nothing has it open.
	inventsInodes bool
	// compresses says that a file may fit into less free space than its size.
	compresses bool
	// cachesToCompress says that only what is written through the cache may be compressed.
	cachesToCompress bool
	// alwaysOnline says that a file without blocks is sparse or compressed, and never on tape.
	alwaysOnline bool
	// inlineSize is the largest file that may be kept in its inode, and so have no blocks.
	inlineSize int64
	// onlineInOneBlock says that a file of any size may show one block while it is online,
	// as a newly written one does on an NFS server with ZFS.
	onlineInOneBlock bool
}

func classify(fd int) storageClass { return fileSystemOf(fd).class }

// looksOffline reports whether a regular file's size and blocks show that it is on tape.
// GPFS, DMF and HPSS leave such a file no blocks. Lustre reports one, so that tar does
// not take the file for a hole.
func (fs fileSystem) looksOffline(size, blocks int64) bool {
	if fs.alwaysOnline || size <= fs.inlineSize {
		return false
	}
	return blocks == 0 || blocks == 1 && size > blockSize && !fs.onlineInOneBlock
}

// showsAllWriters is false also for an overlay, where a lease misses a writer that has only a map left.
func (fs fileSystem) showsAllWriters() bool { return fs.showsWriters && fs.maps != mapsBelow }

// blockSize is the unit in which stat counts blocks.
const blockSize = 512
