package posix

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"haul/internal/storage"

	"golang.org/x/sys/unix"
)

// A list of writers serves for at least writersLife, and for writersLifePerScan times as long as it took to make.
const (
	writersLife        = time.Second
	writersLifePerScan = 10
)

// hostWriters has the files that this host's processes have open or mapped for writing, as far as /proc shows them
// to this user. It serves where a lease cannot tell. The zero value is ready, and it is safe for concurrent use.
type hostWriters struct {
	mu sync.Mutex
	// files has, for each writer of a file, the entry in /proc that gives the flags of its descriptor. That is empty for a map.
	files   map[storage.FileID][]string
	expires time.Time
}

// include reports whether an open file is one of them.
func (w *hostWriters) include(fd int) bool { return len(w.of(fd)) > 0 }

// appendTo reports whether one of the writers of an open file has opened it with O_APPEND.
func (w *hostWriters) appendTo(fd int) bool {
	return slices.ContainsFunc(w.of(fd), func(fdinfo string) bool {
		text, _ := os.ReadFile(fdinfo)
		_, rest, _ := strings.Cut(string(text), "flags:")
		octal, _, _ := strings.Cut(rest, "\n")
		flags, _ := strconv.ParseUint(strings.TrimSpace(octal), 8, 64)
		return flags&unix.O_APPEND != 0
	})
}

// of returns what files has for an open file.
func (w *hostWriters) of(fd int) []string {
	file, err := inodeAt(fd, "")
	if err != nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if began := time.Now(); began.After(w.expires) {
		w.scan()
		w.expires = time.Now().Add(max(writersLife, writersLifePerScan*time.Since(began)))
	}
	return w.files[file]
}

// scan passes over what cannot be read, which has ended or is another user's.
func (w *hostWriters) scan() {
	w.files = make(map[storage.FileID][]string)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil {
			w.addOpen("/proc/" + entry.Name())
			w.addMapped("/proc/" + entry.Name())
		}
	}
}

func (w *hostWriters) addOpen(process string) {
	links, _ := os.ReadDir(process + "/fd")
	for _, link := range links {
		// A link's own mode shows how its file was opened.
		if info, err := link.Info(); err == nil && info.Mode()&0o200 != 0 {
			w.add(process+"/fd/"+link.Name(), process+"/fdinfo/"+link.Name())
		}
	}
}

// addMapped goes by a map's path, since the device that is shown for one in an overlay may be that of the disk below.
func (w *hostWriters) addMapped(process string) {
	maps, _ := os.ReadFile(process + "/maps")
	for line := range strings.Lines(string(maps)) {
		_, rights, _ := strings.Cut(line, " ")
		_, path, isFile := strings.Cut(strings.TrimSuffix(line, "\n"), "/")
		if isFile && len(rights) > 3 && rights[1] == 'w' && rights[3] == 's' {
			w.add(process+"/root/"+path, "")
		}
	}
}

func (w *hostWriters) add(path, fdinfo string) {
	if file, err := inodeAt(unix.AT_FDCWD, path); err == nil {
		w.files[file] = append(w.files[file], fdinfo)
	}
}

// inodeAt takes cached attributes, so that it neither flushes a writer's data nor waits for the server of another mount.
func inodeAt(dir int, path string) (storage.FileID, error) {
	var stx unix.Statx_t
	err := ignoringEINTR(func() error {
		return unix.Statx(dir, path, unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stx)
	})
	if !errors.Is(err, unix.ENOSYS) {
		return storage.FileID{Device: unix.Mkdev(stx.Dev_major, stx.Dev_minor), Inode: stx.Ino}, err
	}
	var st unix.Stat_t
	err = ignoringEINTR(func() error { return unix.Fstatat(dir, path, &st, unix.AT_EMPTY_PATH) })
	return storage.FileID{Device: st.Dev, Inode: st.Ino}, err
}
