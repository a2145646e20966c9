package spill

import (
	"errors"
)

// LazyTable is a Table for keys that many jobs put and few look up. It only logs what is put, which costs a
// fraction of placing a key in a large table. The next Get places all that has been logged.
type LazyTable struct {
	table Table
	// pending has a slot for each Put since the last Get. Those before placed are in the table already.
	pending Log
	placed  int64
}

// Put sets the value of key.
func (t *LazyTable) Put(key string, v Value) error {
	t.table.prepare(key)
	var record [slotSize]byte
	slot(record[:]).set(t.table.digest(key), v)
	_, err := t.pending.Append(record[:])
	return err
}

// Get returns the value of key, and whether it has one.
func (t *LazyTable) Get(key string) (Value, bool, error) {
	if err := t.placePending(); err != nil {
		return Value{}, false, err
	}
	return t.table.Get(key)
}

// placePending loses no key if it fails.
func (t *LazyTable) placePending() error {
	for t.placed < t.pending.End() {
		record, next, err := t.pending.At(t.placed)
		if err != nil {
			return err
		}
		if err := t.table.put(slot(record).digest(), slot(record).value()); err != nil {
			return err
		}
		t.placed = next
	}
	t.placed = 0
	return t.pending.Close()
}

// Close frees the table's memory and its files, and leaves it empty.
func (t *LazyTable) Close() error {
	t.placed = 0
	return errors.Join(t.pending.Close(), t.table.Close())
}
