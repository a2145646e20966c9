package tcp

import (
	"time"

	"golang.org/x/sys/unix"

	"haul/negotiate"
)

// macOS offers no choice of congestion control.
func setCongestion(int, string) {}

func congestion(int) string { return "the system's default" }

func roundTrip(fd int) time.Duration {
	info, err := unix.GetsockoptTCPConnectionInfo(fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil {
		return 0
	}
	return time.Duration(info.Srtt) * time.Millisecond
}

// Its congestion control backs off on loss, so it needs no pacer.
func traffic(int) negotiate.Traffic { return negotiate.Traffic{} }
func pace(int, int64)               {}

// backlogOf cannot tell what has left from what has arrived.
func backlogOf(fd int) backlog {
	held, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return backlog{unsent: err == nil && held > 0}
}

// Window is unknown here.
func Window() int64 { return 0 }

// Sysctl is unknown here.
func Sysctl(string) int64 { return 0 }

// SysctlWords is unknown here.
func SysctlWords(string) []string { return nil }

func sinceLastData(int) time.Duration { return 0 }
