package hdf5

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5/h5test"
)

// builder writes a file with version 1 object headers, which have no checksums.
type builder struct{ data []byte }

const builtSuperblock = 96

func newBuilder() *builder { return &builder{make([]byte, builtSuperblock)} }

func u64(numbers ...uint64) string {
	b, _ := binary.Append(nil, binary.LittleEndian, numbers)
	return string(b)
}

func u32(n uint64) string { return u64(n)[:4] }

func msg(kind uint64, data string) string { return u64(kind|uint64(len(data))<<16) + data }

func (b *builder) add(data string) uint64 {
	b.data = append(b.data, data...)
	return uint64(len(b.data) - len(data))
}

func (b *builder) object(messages ...string) uint64 {
	all := strings.Join(messages, "")
	return b.add(u64(1, uint64(len(all))) + all)
}

func (b *builder) finish(root uint64) []byte {
	copy(b.data, Signature+"\x00\x00\x00\x00\x00\x08\x08\x00"+u64(0, 0, undefined, uint64(len(b.data)), undefined, 0, root))
	return b.data
}

func (b *builder) dataset(count uint64, more ...string) uint64 {
	space, bytes := msg(msgDataspace, "\x02\x01\x00\x01"+u64(count)), msg(msgDatatype, "\x10\x00\x00\x00"+u32(1)+"\x00\x00\x08\x00")
	return b.object(append(more, space, bytes)...)
}

// chunk is a dataset of one filtered chunk.
func (b *builder) chunk(count uint64, filter, data string) uint64 {
	layout := "\x04\x02\x02\x02\x08" + u64(count, 1) + "\x01" + u64(uint64(len(data))) + u32(0) + u64(b.add(data))
	return b.dataset(count, msg(msgLayout, layout), msg(msgFilters, "\x02\x01"+filter+"\x00\x00\x00\x00\x00"))
}

func deflated(n int) string {
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write(make([]byte, n))
	w.Close()
	return packed.String()
}

func TestRefusals(t *testing.T) {
	for want, build := range map[string]func(b *builder) uint64{
		"form a cycle": func(b *builder) uint64 {
			return b.object(msg(msgContinuation, u64(builtSuperblock+16, 24)))
		},
		"too many to read": func(b *builder) uint64 {
			heap := b.add("HEAP" + u32(0) + u64(0, 0, 0))
			node := b.add("SNOD\x01\x00\x00\x00")
			for level := range 100 {
				node = b.add("TREE\x00" + string(rune(level)) + "\x02\x00" + u64(0, 0, 0, node, 0, node, 0))
			}
			return b.object(msg(msgSymbolTable, u64(node, heap)))
		},
		"B-tree in it is corrupt": func(b *builder) uint64 {
			node := b.add("TREE\x00\x01\x01\x00" + u64(0, 0, 0, builtSuperblock, 0))
			return b.object(msg(msgSymbolTable, u64(node, b.add("HEAP"+u32(0)+u64(0, 0, 0)))))
		},
		"message type 99":  func(b *builder) uint64 { return b.object(msg(99, "")) },
		"link type 65":     func(b *builder) uint64 { return b.object(msg(msgLink, "\x01\x08\x41\x01x\x00\x00")) },
		"layout version 6": func(b *builder) uint64 { return b.dataset(1, msg(msgLayout, "\x06\x01\x00")) },
		"layout class 4":   func(b *builder) uint64 { return b.dataset(1, msg(msgLayout, "\x04\x04\x00")) },
		"the limit is":     func(b *builder) uint64 { return b.chunk(format.MaxValue+1, "\x01", deflated(1)) },
		"expands past":     func(b *builder) uint64 { return b.chunk(100, "\x01", deflated(1<<20)) },
		"chunk in it is":   func(b *builder) uint64 { return b.chunk(100, "\x01", deflated(99)) },
		"checksum":         func(b *builder) uint64 { return b.chunk(4, "\x03", "abcdefgh") },
		"filter 4":         func(b *builder) uint64 { return b.chunk(4, "\x04", "abcd") },
		"counts 2147483648 mappings": func(b *builder) uint64 {
			list := "\x00" + u64(1<<31)
			list += u32(uint64(lookup3([]byte(list))))
			heap := b.add("GCOL" + u32(1) + u64(32+13, 1, 13) + list)
			return b.dataset(1, msg(msgLayout, "\x04\x03"+u64(heap)+u32(1)))
		},
		"datatype in it is corrupt": func(b *builder) uint64 {
			nested := strings.Repeat("\x19\x00\x00\x00"+u32(16), format.MaxDepth) + "\x13\x00\x00\x00" + u32(1)
			return b.object(msg(msgDatatype, nested), msg(msgLayout, "\x03\x00\x00\x00"))
		},
	} {
		b := newBuilder()
		f := open(t, b.finish(build(b)))
		err := f.Walk(ignore{})
		if err == nil {
			_, err = f.Root().Read()
		}
		if !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v; want %q", err, want)
		}
	}
}

func TestValuesAreBoundedInAll(t *testing.T) {
	b := newBuilder()
	f := open(t, b.finish(b.chunk(1000, "\x01", deflated(1000))))
	if _, err := f.Root().Read(); err != nil {
		t.Fatal(err)
	}
	f.decoded = maxDecoded + f.extraDecoded - 999
	if _, err := f.Root().Read(); !errors.Is(err, errTooMuchData) {
		t.Error(err)
	}
}

// No library that can still be installed writes these.
func TestFirstLayouts(t *testing.T) {
	const reserved = "\x00\x00\x00\x00\x00"
	for name, layout := range map[string]func(b *builder) string{
		"compact":    func(*builder) string { return "\x02\x02\x00" + reserved + u32(3) + u32(1) + u32(3) + "abc" },
		"contiguous": func(b *builder) string { return "\x01\x02\x01" + reserved + u64(b.add("abc")) + u32(3) + u32(1) },
		"chunked": func(b *builder) string {
			tree := b.add("TREE\x01\x00\x02\x00" + u64(0, 0, 2, 0, 0, b.add("ab"), 2, 2, 0, b.add("c?"), 0, 4, 0))
			return "\x01\x02\x02" + reserved + u64(tree) + u32(2) + u32(1)
		},
	} {
		b := newBuilder()
		v, err := open(t, b.finish(b.dataset(3, msg(msgLayout, layout(b))))).Root().Read()
		if got, _ := v.Text(); got != "abc" || err != nil {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestNaturalOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		x, y := random.IntN(300), random.IntN(300)
		name := func(n int) []byte { return []byte("r" + strings.Repeat("0", random.IntN(3)) + strconv.Itoa(n) + "_1") }
		if a, b := name(x), name(y); x != y && compareNaturally(a, b) < 0 != (x < y) {
			t.Fatalf("%s and %s", a, b)
		}
	}
}

// readAll reads everything that can be reached, and fails on an error of another kind than it may be.
func readAll(t *testing.T, data []byte) {
	check := func(err error) bool {
		if err != nil && !errors.Is(err, format.ErrBad) && !errors.Is(err, format.ErrOther) {
			t.Fatal(err)
		}
		return err == nil
	}
	f, err := Open(h5test.NewFile(data))
	if !check(err) {
		return
	}
	// Small budgets keep each run short.
	f.decoded, f.workLeft = maxDecoded-4<<20, 4<<20
	check(f.Walk(ignore{}))
	use := func(v Value) {
		_, err := v.Ints()
		check(err)
		_, err = v.Text()
		check(err)
	}
	check(f.Root().Links(func(link Link) error {
		o, found, err := f.Root().Lookup(string(link.Name))
		if !check(err) || !found {
			return nil
		}
		if v, err := o.Read(); check(err) {
			use(v)
		}
		for _, key := range []string{"typed", "huge", "record@pair", "record@inner@x", "record@choice"} {
			if v, err := valueAt(f, string(link.Name)+"@"+key); !errors.Is(err, errAbsent) && check(err) {
				use(v)
			}
		}
		return nil
	}))
}

// corrupter changes a structure and mends its checksum, so that what lies behind that is reached.
type corrupter struct {
	data       []byte
	structures []extent
}

func newCorrupter(data []byte) corrupter {
	file := &recorder{File: h5test.NewFile(data)}
	f, _ := Open(file.File)
	whole, _ := f.Join(int64(len(data)), file.read)
	_ = whole.Walk(ignore{})
	_ = whole.Root().Links(func(link Link) error {
		_, _ = valueAt(whole, string(link.Name))
		_, _ = valueAt(whole, string(link.Name)+"@huge")
		return nil
	})
	return corrupter{data, file.structures}
}

type recorder struct {
	*h5test.File
	structures []extent
}

func (r *recorder) read(p []byte, address uint64) error {
	if at := (extent{address, uint64(len(p))}); len(p) > 8 && !slices.Contains(r.structures, at) {
		r.structures = append(r.structures, at)
	}
	_, err := r.ReadAt(p, int64(address))
	return err
}

func (c corrupter) run(t *testing.T, which, offset uint16, change []byte) {
	at := c.structures[int(which)%len(c.structures)]
	b := c.data[at.address:][:at.size]
	defer copy(b, slices.Clone(b))
	sealed := checksummed(b)
	copy(b[int(offset)%len(b):], change)
	if n := len(b) - checksumSize; sealed {
		binary.LittleEndian.PutUint32(b[n:], lookup3(b[:n]))
	}
	readAll(t, c.data)
}

func corrupters(tb testing.TB) []corrupter {
	var all []corrupter
	for _, name := range []string{"hdf5-1.10.8/deep", "hdf5-1.14.6/mixed", "hdf5-2.2.0/latest"} {
		all = append(all, newCorrupter(slices.Clone(samples(tb)[name].data)))
	}
	return all
}

func TestCorruptStructures(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, c := range corrupters(t) {
		for range 200 {
			change := bytes.Repeat([]byte{[]byte{0, 1, 0x40, 0xff}[random.IntN(4)]}, 1<<random.IntN(4))
			c.run(t, uint16(random.Uint32()), uint16(random.IntN(128)), change)
		}
	}
}

func FuzzStructure(f *testing.F) {
	all := corrupters(f)
	for i := range all {
		f.Add(uint8(i), uint16(40*i), uint16(9), []byte{0xff})
	}
	f.Fuzz(func(t *testing.T, file uint8, which, offset uint16, change []byte) {
		all[int(file)%len(all)].run(t, which, offset, change)
	})
}

func FuzzFile(f *testing.F) {
	b := newBuilder()
	f.Add(b.finish(b.object(msg(msgLink, "\x01\x00\x01x"+u64(b.chunk(100, "\x01", deflated(100)))))))
	f.Add(samples(f)["hdf5-1.10.8/small-old"].data)
	f.Fuzz(readAll)
}
