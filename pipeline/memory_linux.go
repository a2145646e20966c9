package pipeline

import "golang.org/x/sys/unix"

// useHugePages makes memory cheaper to pin for direct I/O and RDMA, and lets a
// device move a request in a few long segments. A kernel without huge pages refuses, which does no harm.
func useHugePages(region []byte) { _ = unix.Madvise(region, unix.MADV_HUGEPAGE) }

// hostMemory returns the bytes of the host's memory, or 0 if it does not say.
func hostMemory() uint64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)                          // A failure leaves zeros.
	return uint64(info.Totalram) * uint64(info.Unit) //nolint:unconvert // Its type depends on the processor.
}
