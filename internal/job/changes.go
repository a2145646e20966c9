package job

// Changes says how an entry differed from what the destination had. The bits are part of the wire protocol.
type Changes uint16

// The changes.
const (
	// IsNew says that the destination had nothing under the name, and NewKind that it had another kind of entry.
	IsNew Changes = 1 << iota
	NewKind
	// NewContents is a difference that hashes have shown, or a symlink's other target.
	NewContents
	NewSize
	NewTime
	NewMode
	NewOwner
	NewGroup
	NewACL
	NewXattrs
	// NewLinks says that the name shares its file with other names at one end, and not with the same ones at the other.
	NewLinks
	// NotCompared says that the contents may be right, but could not be read to show that.
	NotCompared
)

// changeNames has the name of each bit, from the lowest up. Scripts depend on them.
var changeNames = [...]string{"new", "kind", "contents", "size", "time", "mode", "owner", "group", "acl", "xattrs", "links", "uncompared"}

// Names returns one word for each change.
func (c Changes) Names() (names []string) {
	for bit, name := range changeNames {
		if c&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// Kinds counts entries by their kind.
type Kinds struct {
	Regular  int64 `cbor:"1,keyasint,omitempty"`
	Dirs     int64 `cbor:"2,keyasint,omitempty"`
	Symlinks int64 `cbor:"3,keyasint,omitempty"`
	// Specials are pipes and sockets.
	Specials int64 `cbor:"4,keyasint,omitempty"`
	Devices  int64 `cbor:"5,keyasint,omitempty"`
}

// Count counts one entry, unless it is Unreadable.
func (k *Kinds) Count(e *Entry) {
	switch e.Kind {
	case File:
		k.Regular++
	case Dir:
		k.Dirs++
	case Symlink:
		k.Symlinks++
	case Special:
		if e.SpecialType == CharDevice || e.SpecialType == BlockDevice {
			k.Devices++
		} else {
			k.Specials++
		}
	}
}

// Plus returns the sum of two counts.
func (k Kinds) Plus(other Kinds) Kinds {
	return Kinds{k.Regular + other.Regular, k.Dirs + other.Dirs, k.Symlinks + other.Symlinks, k.Specials + other.Specials, k.Devices + other.Devices}
}

// Total counts the entries of all kinds.
func (k Kinds) Total() int64 { return k.Regular + k.Dirs + k.Symlinks + k.Specials + k.Devices }
