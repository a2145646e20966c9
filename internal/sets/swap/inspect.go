package swap

import (
	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
)

// These are the bits of engine.File.Flags.
const (
	flagRoot = 1 << iota
	// flagMaybeRoot says that it takes the whole file to tell whether it is a root.
	flagMaybeRoot
	// flagTaken says that the version which the file replaces has appeared during the job.
	flagTaken
)

// mayBeRoot goes by what is known of an entry before its data.
func mayBeRoot(e *job.Entry) bool {
	_, name := job.Split(e.Path)
	return e.Root || fileset.NamedLikeRoot(name)
}

// InspectHead looks for a root in the piece that begins a file.
func InspectHead(f *engine.File, head []byte) {
	_, name := job.Split(f.Entry.Path)
	switch {
	case !fileset.MayBeRoot(name, head):
	case int64(len(head)) < f.Entry.Size:
		f.Flags |= flagMaybeRoot
	case fileset.IsRoot(name, fileset.Bytes(head)):
		f.Flags |= flagRoot
	}
}

// InspectWhole reads a complete file, if InspectHead has not been able to tell whether it is a root.
func InspectWhole(f *engine.File) {
	if f.Flags&flagRoot != 0 || f.Flags&flagMaybeRoot == 0 && !f.Pieced {
		return
	}
	_, name := job.Split(f.Entry.Path)
	isRoot := true // A file that cannot be read now is held back like a root, and read later.
	f.Writer().Contents(func(whole fileset.Contents) { isRoot = fileset.IsRoot(name, whole) })
	if isRoot {
		f.Flags |= flagRoot
	}
}

// IsRoot reports whether the sender has named a file as a root, or an inspection has found it to be one.
func IsRoot(f *engine.File) bool { return f.Flags&flagRoot != 0 || f.Entry.Root }

func isTaken(f *engine.File) bool { return f.Flags&flagTaken != 0 }
