package posix

import (
	"encoding/binary"
	"math"

	"golang.org/x/sys/unix"
)

// Lustre keeps a file on one storage target unless its layout says otherwise, and
// a layout can be given only before the first write. lustre_user.h has these definitions.
const (
	// layoutAttr is a file's layout. For a directory it is the default, or else the default of the file system's root.
	layoutAttr = "lustre.lov"
	// delayLayout is O_LOV_DELAY_CREATE, which makes a file that has no layout yet.
	delayLayout = unix.O_NOCTTY | unix.O_ASYNC

	plainLayoutMagic = 0x0bd10bd0
	stripedPattern   = 1
	anyFirstTarget   = math.MaxUint16
	// builtInSequence marks what an older server makes up for a root on which nobody has set a layout.
	builtInSequence = math.MaxUint64
)

const (
	// lustreRPC is the most that a client sends in one call by default. With stripes of this size, a request goes to one target.
	lustreRPC = 4 << 20
	// A file of at least minWide bytes gets a stripe for each bytesPerStripe. The server grants at most one for each target.
	minWide, bytesPerStripe, maxStripes = 1 << 30, 256 << 20, 32
)

// plainLayout is struct lov_user_md_v1, in the host's byte order.
type plainLayout struct {
	Magic, Pattern       uint32
	ObjectID, Sequence   uint64
	StripeSize           uint32
	Stripes, FirstTarget uint16
}

// createFile makes a new file that is to reach a size. On Lustre it spreads a large one over several targets.
func createFile(dir int, name string, access int, mode uint32, size int64) (fd int, err error) {
	flags := access | unix.O_CREAT | unix.O_EXCL
	if size >= minWide && fileSystemOf(dir).hasLayouts {
		return createWide(dir, name, flags, mode, size)
	}
	return openAt(dir, name, flags, mode)
}

// createWide makes a file with the default layout if somebody has chosen one, or if Lustre refuses a wide one.
func createWide(dir int, name string, flags int, mode uint32, size int64) (fd int, err error) {
	if !namesNoLayout(dir) || !topNamesNoLayout(dir) {
		return openAt(dir, name, flags, mode)
	}
	fd, err = openAt(dir, name, flags|delayLayout, mode)
	if err != nil {
		return -1, err
	}
	err = unix.Fsetxattr(fd, layoutAttr, wideLayout(size), 0)
	if err == nil {
		return fd, nil
	}
	// Only a file that is made in the usual way is sure to get the default layout.
	closeQuietly(fd)
	if err := unlinkAt(dir, name, 0); err != nil {
		return -1, err
	}
	return openAt(dir, name, flags, mode)
}

// topNamesNoLayout is namesNoLayout for the top of a directory's mount. Early clients of 2.12 tell the root's default only there.
func topNamesNoLayout(dir int) bool {
	parent, err := openAt(dir, "..", searchOnly, 0)
	if err != nil {
		return false
	}
	defer closeQuietly(parent)
	own, ownErr := identify(dir)
	above, aboveErr := identify(parent)
	switch {
	case ownErr != nil || aboveErr != nil:
		return false
	case above == own || above.Device != own.Device:
		return namesNoLayout(dir)
	}
	return topNamesNoLayout(parent)
}

// namesNoLayout reports whether a directory is known to have no default layout.
func namesNoLayout(dir int) bool {
	path, err := pathOfOpen(dir) // The descriptor may be one that only serves lookups.
	if err != nil {
		return false
	}
	var layout plainLayout
	value := make([]byte, binary.Size(layout))
	size, err := unix.Getxattr(path, layoutAttr, value) // A layout with pools or components does not fit.
	if err != nil {
		return isErrno(err, errNoAttr)
	}
	_, err = binary.Decode(value[:size], binary.NativeEndian, &layout)
	return err == nil && layout.Magic == plainLayoutMagic && layout.Sequence == builtInSequence && layout.Stripes <= 1
}

func wideLayout(size int64) []byte {
	layout := plainLayout{
		Magic: plainLayoutMagic, Pattern: stripedPattern,
		StripeSize: lustreRPC, Stripes: uint16(min(size/bytesPerStripe, maxStripes)), FirstTarget: anyFirstTarget,
	}
	value, _ := binary.Append(nil, binary.NativeEndian, layout) // The type has a fixed size.
	return value
}
