package spill

import "hash/maphash"

// tableMemory is the most that a table's recent keys take.
const tableMemory = 4 << 20

// Value is what a Table holds for a key.
type Value [2]uint64

// Table maps keys to values. It keeps only a 128-bit hash of each key, seeded
// at random so that a peer cannot choose names that collide.
//
// Keys are written to memory, and from there to a file whenever that is full. On average a call
// costs about one read, however many keys there are, and for a new key mostly none.
type Table struct {
	seeds [2]maphash.Seed
	// recent holds 1<<depth buckets in memory. Its values override those of older, which is nil until recent first
	// fills.
	recent []byte
	depth  uint
	older  *bucketFile
	// longest is the length of the longest key.
	longest int
}

// Get returns the value of key, and whether it has one.
func (t *Table) Get(key string) (Value, bool, error) {
	if t.recent == nil {
		return Value{}, false, nil
	}
	return t.get(t.digest(key))
}

// Put sets the value of key.
func (t *Table) Put(key string, v Value) error {
	t.prepare(key)
	return t.put(t.digest(key), v)
}

// Add sets the value of key unless it has one, which it then returns.
func (t *Table) Add(key string, v Value) (existing Value, found bool, err error) {
	t.prepare(key)
	d := t.digest(key)
	existing, found, err = t.get(d)
	if found || err != nil {
		return existing, found, err
	}
	return Value{}, false, t.put(d, v)
}

// Close frees the table's memory and its file, and leaves it empty.
func (t *Table) Close() error {
	older := t.older
	*t = (Table{})
	if older == nil {
		return nil
	}
	return older.close()
}

// prepare makes the table ready to take a key.
func (t *Table) prepare(key string) {
	t.longest = max(t.longest, len(key))
	if t.recent == nil {
		t.seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
		t.recent = make([]byte, bucketSize)
	}
}

func (t *Table) digest(key string) digest {
	return digest{max(maphash.String(t.seeds[0], key), 1), maphash.String(t.seeds[1], key)}
}

func (t *Table) get(d digest) (Value, bool, error) {
	if s := find(t.recent[d.bucket(t.depth):], d); s.inUse() {
		return s.value(), true, nil
	} else if t.older == nil {
		return Value{}, false, nil
	}
	return t.older.get(d)
}

func (t *Table) put(d digest, v Value) error {
	for {
		if s := find(t.recent[d.bucket(t.depth):], d); s != nil {
			s.set(d, v)
			return nil
		}
		if err := t.makeRoom(); err != nil {
			return err
		}
	}
}

// makeRoom doubles the buckets in memory or, at their limit, moves their keys to the file. No key is lost if it fails.
func (t *Table) makeRoom() (err error) {
	if 2*len(t.recent) <= tableMemory {
		larger := make([]byte, 2*len(t.recent))
		split(larger, t.recent, t.depth)
		t.recent = larger
		t.depth++
		return nil
	}
	if t.older == nil {
		t.older, err = newBucketFile(t.depth)
		if err != nil {
			return err
		}
	}
	if err := t.older.add(t.recent); err != nil {
		return err
	}
	clear(t.recent)
	return nil
}
