package zerocopy

import (
	"math"

	"golang.org/x/sys/unix"
)

// MemoryLimit returns how many bytes this process may register, if there is a limit.
func MemoryLimit() (bytes int64, limited bool) {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	if err == nil && capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 {
		return 0, false
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only on wrong arguments
	return int64(limit.Cur), limit.Cur < math.MaxInt64
}
