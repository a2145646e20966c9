package posix

import (
	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// specialFormats has the type of each special file as stat and mknod number it.
var specialFormats = map[job.SpecialType]uint32{
	job.Pipe: unix.S_IFIFO, job.Socket: unix.S_IFSOCK, job.CharDevice: unix.S_IFCHR, job.BlockDevice: unix.S_IFBLK,
}

// describeSpecial adds the type of a special file to its entry, and the number of a device.
func describeSpecial(e *job.Entry, st *unix.Stat_t) {
	for specialType, format := range specialFormats {
		if widen(st.Mode)&unix.S_IFMT == uint64(format) {
			e.SpecialType = specialType
		}
	}
	if e.SpecialType.IsDevice() {
		e.Device = job.NewDeviceNumber(unix.Major(widen(st.Rdev)), unix.Minor(widen(st.Rdev)))
	}
}

// CanMake implements storage.Specials. A device gives access to hardware, so only a privileged job of root's makes one.
func (m *metadata) CanMake(t job.SpecialType) bool {
	if t.IsDevice() {
		return hasMknodat && m.privileged && m.user == 0
	}
	return hasMknodat && specialFormats[t] != 0
}

// makeSpecial makes a special file that only its owner may use.
func (m *metadata) makeSpecial(dir *directory, name string, e *job.Entry) error {
	if !m.CanMake(e.SpecialType) {
		return unix.EPERM
	}
	return mknodAt(dir.fd, name, specialFormats[e.SpecialType]|0o600, unix.Mkdev(e.Device.Split()))
}
