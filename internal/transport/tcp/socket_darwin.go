package tcp

import (
	"time"

	"golang.org/x/sys/unix"
)

// macOS has no BBR for TCP.
func askForBBR(int) {}

func congestion(int) string { return "the system's default" }

func roundTrip(fd int) time.Duration {
	info, err := unix.GetsockoptTCPConnectionInfo(fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil {
		return 0
	}
	return time.Duration(info.Srtt) * time.Millisecond
}
