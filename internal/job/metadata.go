package job

import (
	"errors"
	"strings"
	"unicode"

	"haul/internal/chmod"
)

// This file has the options that say which kinds of entry a job makes, and which metadata it gives them.

// SpecialType is the type of a Special entry. Zero is a type that the source does not tell.
type SpecialType uint8

// The types. Their numbers are part of the wire protocol.
const (
	Pipe SpecialType = iota + 1
	Socket
	CharDevice
	BlockDevice
)

// IsDevice is true for both types of device.
func (t SpecialType) IsDevice() bool { return t == CharDevice || t == BlockDevice }

// DeviceNumber has a device's major number in its upper half, and the minor number in its lower half.
type DeviceNumber uint64

// NewDeviceNumber joins a major and a minor number.
func NewDeviceNumber(major, minor uint32) DeviceNumber {
	return DeviceNumber(major)<<32 | DeviceNumber(minor)
}

// Split returns the major and the minor number.
func (n DeviceNumber) Split() (major, minor uint32) { return uint32(n >> 32), uint32(n) }

// SameSpecial reports whether two entries have the same SpecialType and Device. Entries of other kinds have neither.
func (e *Entry) SameSpecial(other *Entry) bool {
	return e.SpecialType == other.SpecialType && e.Device == other.Device
}

// Time reports whether the job sets no time on an entry of some kind.
func (o Omit) Time(kind Kind) bool {
	return o.Times || o.DirTimes && kind == Dir || o.LinkTimes && kind == Symlink
}

// Takes reports whether the job asks for entries of this kind, and for a Special of this type.
func (s *Spec) Takes(e *Entry) bool {
	switch {
	case e.Kind == Symlink:
		return !s.Omit.Symlinks
	case e.Kind != Special:
		return e.Kind != Unreadable
	case e.SpecialType.IsDevice():
		return s.Preserve.Devices
	}
	return s.Preserve.Specials && (e.SpecialType == Pipe || e.SpecialType == Socket)
}

// Kept is the optional metadata that the receiver sets: that of Preserve, and that which Chown names.
func (s *Spec) Kept() Preserve {
	kept := s.Preserve
	user, group, _ := SplitChown(s.Chown) // Check reports the error.
	kept.Owner = kept.Owner || user != ""
	kept.Group = kept.Group || group != ""
	return kept
}

// maxChown has room for two names of Linux's greatest length.
const maxChown = 2*256 + 1

// SplitChown takes "USER", "USER:GROUP" or ":GROUP" apart. Each is a name or a number.
func SplitChown(text string) (user, group string, err error) {
	user, group, _ = strings.Cut(text, ":")
	user, group = strings.TrimSpace(user), strings.TrimSpace(group)
	switch {
	case len(text) > maxChown:
		return "", "", errors.New("it is too long")
	case user == "" && group == "":
		return "", "", errors.New("it names no user and no group")
	case strings.Contains(group, ":"):
		return "", "", errors.New("it has more than one colon")
	case strings.ContainsFunc(user+group, unicode.IsControl):
		return "", "", errors.New("it has a control character")
	}
	return user, group, nil
}

// ModeChanges returns what Chmod says.
func (s *Spec) ModeChanges() (chmod.Changes, error) {
	if s.Chmod == "" {
		return nil, nil
	}
	return chmod.Parse(s.Chmod, s.Umask)
}

// CheckMetadata refuses malformed options for metadata, and those that conflict with others.
func (s *Spec) CheckMetadata() error {
	usage := func(cause, remedy string, args ...string) error {
		return &SettingError{Code: ErrUsage, Cause: cause, Remedy: remedy, Args: args}
	}
	if _, err := s.ModeChanges(); err != nil {
		return usage("{Chmod} is malformed: {0}", "give changes such as Dg+s,ug+rw,Fo-x or D755,F644", err.Error())
	}
	if _, _, err := SplitChown(s.Chown); err != nil && s.Chown != "" {
		return usage("{Chown} is malformed: {0}", "give USER, USER:GROUP or :GROUP", err.Error())
	}
	switch {
	case s.Omit.Modes && s.Preserve.ACLs:
		return usage("{Omit.Modes} and {Preserve.ACLs} conflict, as an ACL includes the mode", "give only one of them")
	case s.Omit.Times && s.Shard != nil:
		return usage("{Omit.Times} and {Shard} conflict, as shards know each other's files by their times", "keep the times, or run one process")
	case s.Omit.Times && s.AllowMovedMembers:
		return usage("{Omit.Times} conflicts with {RemoveSourceFiles} and {Settle}, as only times tell the versions of a moved set apart", "keep the times")
	}
	return nil
}
