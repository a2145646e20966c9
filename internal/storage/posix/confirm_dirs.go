package posix

import "haul/internal/job"

// confirmedWay keys a version of a directory that is durable together with all directories above it.
type confirmedWay uint64

// confirmDirsAbove makes the names that lead to a path durable. It stops at a directory
// for which that has been done, so a deep tree is not climbed once for each file.
func (d *Dest) confirmDirsAbove(path string) error {
	var passed []confirmedWay
	for known := false; !known && path != "."; {
		path, _ = job.Split(path)
		err := d.dirs.with(path, func(dir *directory) error {
			item, err := statOpen(dir.fd)
			if err != nil {
				return err
			}
			way := confirmedWay(item.Version())
			_, known = d.confirmed.Load(way)
			if known {
				return nil
			}
			passed = append(passed, way)
			return d.confirmDir(dir)
		})
		if err != nil {
			return err
		}
	}
	for _, way := range passed {
		d.confirmed.Store(way, nil)
	}
	return nil
}
