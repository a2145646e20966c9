package lab

import (
	"encoding/binary"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
)

// CountListings returns a function that says how often any process has read a directory's names since the last call.
func CountListings(tb testing.TB, dir string) func() int {
	tb.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	check.Must(tb, err)
	tb.Cleanup(func() { check.Must(tb, unix.Close(fd)) })
	_, err = unix.InotifyAddWatch(fd, dir, unix.IN_OPEN|unix.IN_ACCESS)
	check.Must(tb, err)
	return func() (listings int) {
		tb.Helper()
		buffer := make([]byte, 64<<10)
		reading := false // The reads that follow one open are one listing.
		for {
			n, err := unix.Read(fd, buffer)
			if errors.Is(err, unix.EAGAIN) {
				return listings
			}
			check.Must(tb, err)
			for events := buffer[:n]; len(events) > 0; {
				var event unix.InotifyEvent
				size, err := binary.Decode(events, binary.NativeEndian, &event)
				check.Must(tb, err)
				events = events[size+int(event.Len):]
				if event.Len > 0 { // It has a name, and so concerns something in the directory.
					continue
				}
				isRead := event.Mask&unix.IN_ACCESS != 0
				if isRead && !reading {
					listings++
				}
				reading = isRead
			}
		}
	}
}
