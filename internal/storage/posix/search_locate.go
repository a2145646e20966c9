package posix

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// locator finds out whether paths of the source lie below a marked directory.
// It only ever looks up the markers' names, and so need not stay in the export. It is safe for concurrent use.
type locator struct {
	// top is the absolute path of the export.
	top     string
	markers []job.Marker
	mounts  func() mountTable

	// physical maps a directory to its path without symlinks.
	physical memo[string, string]
	// marked maps a physical directory to the index of the marker that it holds, or to -1.
	marked memo[string, int]
}

// maxLocated bounds what a locator remembers.
const maxLocated = 4096

func newLocator(export *Export, markers []job.Marker) *locator {
	l := &locator{markers: markers, mounts: sync.OnceValue(readMounts)}
	if n := len(export.paths); n > 0 {
		l.top = export.paths[n-1]
	} else {
		l.top, _ = unix.Getwd() // Without it, only absolute operands are located.
	}
	return l
}

// locate returns the names that an operand has below marked directories, and with follow, those of what it leads to.
func (l *locator) locate(operand string, via job.Via, follow bool) []job.Shared {
	path := l.resolveDir(operand)
	if path == "" {
		return nil
	}
	shared := l.below(path, via)
	if via == job.ViaOperand {
		shared = append(shared, l.behindMount(path)...)
	}
	if follow {
		shared = append(shared, l.locateTargets(operand, via)...)
	}
	return shared
}

// behindMount returns the names that an operand has below marked directories which its bind mount hides.
// Without it, such an overlap would show only once the job came to the operand's place in the destination.
func (l *locator) behindMount(path string) (shared []job.Shared) {
	for _, wider := range l.mounts().widerPaths(path) {
		found := l.below(wider, job.ViaOperand)
		if len(found) > 0 && isSameFile(path, wider) {
			shared = append(shared, found...)
		}
	}
	return shared
}

func isSameFile(a, b string) bool {
	first, errA := lookAt(unix.AT_FDCWD, a)
	second, errB := lookAt(unix.AT_FDCWD, b)
	return errA == nil && errB == nil && first.ID == second.ID
}

// locateTargets returns the names that each step of a chain of symlinks has below marked directories.
func (l *locator) locateTargets(operand string, via job.Via) (shared []job.Shared) {
	path := l.resolveDir(operand)
	for links := 0; path != "" && links < maxSymlinks; links++ {
		target, err := readLink(unix.AT_FDCWD, path)
		if err != nil {
			if marker := l.markerIn(path); marker >= 0 && (links > 0 || via == job.ViaOperand) {
				shared = append(shared, job.Shared{Marker: marker, Path: ".", Via: via})
			}
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Dir(path) + "/" + target
		}
		path = l.resolveDir(target)
		if path != "" {
			shared = append(shared, l.below(path, via)...)
		}
	}
	return shared
}

// resolveDir returns an absolute path for an operand in which only the last name may be a symlink, or "".
func (l *locator) resolveDir(operand string) string {
	if !filepath.IsAbs(operand) {
		operand = l.top + "/" + operand
	}
	dir, name := filepath.Split(strings.TrimRight(operand, "/"))
	if len(operand) >= unix.PathMax {
		return ""
	}
	physical, err := l.physical.get(dir, maxLocated, func() (string, error) { return filepath.EvalSymlinks("/" + dir) })
	if err != nil { // A directory that cannot be reached holds nothing that the job reads.
		return ""
	}
	return filepath.Join(physical, name)
}

// below returns a path's name relative to each marked directory above it.
func (l *locator) below(path string, via job.Via) (shared []job.Shared) {
	for dir := path; dir != "/"; {
		dir = filepath.Dir(dir)
		if marker := l.markerIn(dir); marker >= 0 {
			shared = append(shared, job.Shared{Marker: marker, Path: strings.TrimPrefix(path[len(dir):], "/"), Via: via})
		}
	}
	return shared
}

func (l *locator) markerIn(dir string) int {
	index, _ := l.marked.get(dir, maxLocated, func() (int, error) {
		return slices.IndexFunc(l.markers, func(marker job.Marker) bool {
			_, err := lookAt(unix.AT_FDCWD, dir+"/"+marker.Name)
			return err == nil
		}), nil
	})
	return index
}
