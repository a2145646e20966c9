package pipeline

import "golang.org/x/sys/unix"

// useHugePages makes memory cheaper to pin for direct I/O and RDMA, and lets a
// device move a request in a few long segments. A kernel without huge pages refuses, which does no harm.
func useHugePages(region []byte) { _ = unix.Madvise(region, unix.MADV_HUGEPAGE) }
