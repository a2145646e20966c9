package tcp

import (
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"haul/negotiate"
)

// setCongestion keeps the default where a congestion control is missing or reserved for root.
func setCongestion(fd int, congestion string) {
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, congestion)
}

func congestion(fd int) string {
	name, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	return name
}

func roundTrip(fd int) time.Duration {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return time.Duration(min(info.Rtt, info.Min_rtt)) * time.Microsecond
}

func traffic(fd int) negotiate.Traffic {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Delivered == 0 { // Kernels before 4.18 do not count deliveries.
		return negotiate.Traffic{}
	}
	segment := int64(info.Snd_mss)
	return negotiate.Traffic{
		Sent:      segment * int64(info.Data_segs_out),
		Resent:    segment * int64(info.Total_retrans),
		Delivered: segment * int64(info.Delivered),
		Packet:    segment,
		Queueing:  time.Duration(int64(info.Rtt)-int64(info.Min_rtt)) * time.Microsecond,
		LeastRTT:  time.Duration(info.Min_rtt) * time.Microsecond,
		Yields:    !strings.HasPrefix(congestion(fd), BBR),
	}
}

func backlogOf(fd int) backlog {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.State == unix.BPF_TCP_CLOSE {
		return backlog{}
	}
	return backlog{unsent: info.Notsent_bytes > 0, unacknowledged: info.Unacked > 0, lossy: info.Total_retrans > 0}
}

func pace(fd int, limit int64) {
	const unlimited = -1
	if limit == 0 || limit > math.MaxInt32 {
		limit = unlimited
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, int(limit))
}

// Window is about the most bytes that one connection of this host can have in
// flight, in either direction, or 0 if that is unknown. The kernel's own
// bookkeeping takes up to half of a buffer.
func Window() int64 { return min(Sysctl("net.ipv4.tcp_rmem"), Sysctl("net.ipv4.tcp_wmem")) / 2 }

// Sysctl returns the last number of a kernel setting, or 0.
func Sysctl(name string) (last int64) {
	for _, word := range SysctlWords(name) {
		last, _ = strconv.ParseInt(word, 10, 64)
	}
	return last
}

// SysctlWords returns a kernel setting, or nothing.
func SysctlWords(name string) []string {
	text, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.Fields(string(text))
}

// sinceLastData counts from the connection's beginning if no data has come.
func sinceLastData(fd int) time.Duration {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return time.Duration(info.Last_data_recv) * time.Millisecond
}
