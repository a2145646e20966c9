package posix

// openBelow opens a directory by a valid path from dir. A symlink anywhere in it is an error.
func openBelow(dir int, path string) (fd int, err error) { return openNameByName(dir, path) }
