package prefork

import (
	"math"

	"golang.org/x/sys/unix"
)

// DescriptorLimit is how many files this process may have open. Each child has the same limit, for itself.
func DescriptorLimit() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It fails only on wrong arguments.
	return int(min(limit.Cur, math.MaxInt32))
}
