package pipeline

import "golang.org/x/sys/unix"

// useHugePages has no means here.
func useHugePages([]byte) {}

// hostMemory returns the bytes of the host's memory, or 0 if it does not say.
func hostMemory() uint64 {
	bytes, _ := unix.SysctlUint64("hw.memsize")
	return bytes
}
