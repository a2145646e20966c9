package posix

import (
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"
)

// maxWatches leaves most of the account's inotify watches to its other programs.
const maxWatches = 1024

// fileEvents counts what has happened to one watched file.
type fileEvents struct{ opens, writersGone uint64 }

// fileWatcher learns from inotify when files are opened, and when their writers go. It is safe for concurrent use.
type fileWatcher struct {
	fd int

	mu     sync.Mutex
	events map[int32]*fileEvents
	// order has the keys of events, the oldest first. A watch outlasts its reader, since a job may read a file again.
	order []int32
	buf   [4096]byte
}

// sharedWatcher returns nil without inotify. The process keeps one watcher, as closing one takes milliseconds.
var sharedWatcher = sync.OnceValue(func() *fileWatcher {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	return &fileWatcher{fd: fd, events: make(map[int32]*fileEvents)}
})

// writerWatch shows whether a file has had a writer since the watch began, even one that has gone again.
type writerWatch struct {
	events *fileEvents
	before fileEvents
}

// watchWriters returns nil if the file cannot be watched.
func watchWriters(fd int) *writerWatch {
	w := sharedWatcher()
	if w == nil {
		return nil
	}
	path, _ := pathOfOpen(fd) // It cannot fail here.
	w.mu.Lock()
	defer w.mu.Unlock()
	added, err := unix.InotifyAddWatch(w.fd, path, unix.IN_OPEN|unix.IN_CLOSE_WRITE|unix.IN_MASK_ADD)
	if err != nil {
		return nil
	}
	id := int32(added)
	if w.events[id] == nil {
		w.remember(id)
	} else {
		w.drain()
	}
	return &writerWatch{w.events[id], *w.events[id]}
}

// remember may end the oldest watch. The event that this causes counts as an open, so its readers still ask for a lease.
func (w *fileWatcher) remember(id int32) {
	w.events[id], w.order = new(fileEvents), append(w.order, id)
	if len(w.order) <= maxWatches {
		return
	}
	oldest := w.order[0]
	_, _ = unix.InotifyRmWatch(w.fd, uint32(oldest)) // The file may have gone, and its watch with it.
	w.drain()
	delete(w.events, oldest)
	w.order = w.order[1:]
}

// drain counts the events that wait. The kernel queues each before the call that causes it returns.
func (w *fileWatcher) drain() {
	for {
		n, _ := unix.Read(w.fd, w.buf[:])
		// The events of a file have no name, and so are all of one size.
		for at := 0; at < n; at += unix.SizeofInotifyEvent {
			w.count(int32(binary.NativeEndian.Uint32(w.buf[at:])), binary.NativeEndian.Uint32(w.buf[at+4:]))
		}
		if n < len(w.buf) {
			return
		}
	}
}

func (w *fileWatcher) count(id int32, mask uint32) {
	events := w.events[id]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0: // Any file may have had a writer.
		for _, events := range w.events {
			events.writersGone++
		}
	case events == nil:
	case mask&unix.IN_CLOSE_WRITE != 0:
		events.writersGone++
	default:
		events.opens++
	}
}

func (w *fileWatcher) current(events *fileEvents) fileEvents {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	return *events
}

// sawWriter takes a descriptor of the watched file. A writer's last close or unmap is
// reported before a lease stops showing that writer, so none slips between the two checks.
func (w *writerWatch) sawWriter(fd int) bool {
	if sharedWatcher().current(w.events) == w.before {
		return false
	}
	return isErrno(tryLease(fd), unix.EAGAIN) || sharedWatcher().current(w.events).writersGone != w.before.writersGone
}
