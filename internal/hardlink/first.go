// Package hardlink keeps the names of one file together. The sender points each further name at the first one (FirstNames).
// The receiver notes what becomes of the first names (Table), and links the further ones to them at the end of the job (Maker).
package hardlink

import (
	"context"

	"haul/internal/spill"
	"haul/internal/storage"
)

// FirstNames remembers the name under which a scan has first met each file. The zero value is ready.
type FirstNames struct {
	names spill.Log
	// byIdentity has where a file's name is in names, and the file's change time.
	byIdentity spill.Table
}

// Close releases the tables.
func (n *FirstNames) Close() {
	n.names.Close()
	n.byIdentity.Close()
}

// Note takes an item that has several names. It sets LinkTo, unless this is the first of them.
func (n *FirstNames) Note(ctx context.Context, source storage.Source, item *storage.Info) error {
	own := spill.Value{uint64(n.names.End()), uint64(item.ChangeTime.Std().UnixNano())}
	earlier, found, err := n.byIdentity.Add(item.Identity(), own)
	if err != nil {
		return err
	}
	if found {
		first, _, err := n.names.At(int64(earlier[0]))
		// During a long scan, the inode number may have passed to another file.
		if err != nil || earlier[1] == own[1] || source.Stat(ctx, string(first)).Identity() == item.Identity() {
			item.LinkTo = string(first)
			return err
		}
		if err := n.byIdentity.Put(item.Identity(), own); err != nil {
			return err
		}
	}
	_, err = n.names.Append([]byte(item.Path))
	return err
}
