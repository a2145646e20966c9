package hdf5

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5/h5test"
)

// sample is a file from the library, and what generate.py put in it. A key
// is a path, and then an attribute and its members, each after an @.
type sample struct {
	data  []byte
	Ints  map[string]uint32
	Texts map[string]string
	Links map[string][]string
}

var loaded map[string]sample

func samples(tb testing.TB) map[string]sample {
	tb.Helper()
	if loaded == nil {
		loaded = map[string]sample{}
		files := h5test.Archives(tb)
		for name, file := range files {
			if stem, ok := strings.CutSuffix(name, ".h5"); ok {
				s := sample{data: file.Data}
				if err := json.Unmarshal(files[stem+".json"].Data, &s); err != nil {
					tb.Fatal(err)
				}
				loaded[stem] = s
			}
		}
	}
	return loaded
}

func open(tb testing.TB, data []byte) *File {
	tb.Helper()
	f, err := Open(h5test.NewFile(data))
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

var errAbsent = errors.New("absent")

func valueAt(f *File, key string) (Value, error) {
	parts := strings.Split(key, "@")
	o, found, err := f.Root().Lookup(parts[0])
	if found && len(parts) == 1 {
		return o.Read()
	}
	var v Value
	for i := 1; found && i < len(parts); i++ {
		if i == 1 {
			v, found, err = o.Attribute(parts[i])
		} else {
			v, found, err = v.Member(parts[i])
		}
	}
	if !found && err == nil {
		err = errAbsent
	}
	return v, err
}

func digestAt(f *File, key string) (uint32, error) {
	v, err := valueAt(f, key)
	if err != nil {
		return 0, err
	}
	numbers, err := v.Ints()
	packed, _ := binary.Append(nil, binary.LittleEndian, numbers)
	return crc32.ChecksumIEEE(packed), err
}

func (s sample) check(t *testing.T, f *File) {
	for key, want := range s.Ints {
		if got, err := digestAt(f, key); got != want || err != nil {
			t.Errorf("%s: digest %x, %v; want %x", key, got, err, want)
		}
	}
	for key, want := range s.Texts {
		v, err := valueAt(f, key)
		if err != nil {
			t.Fatalf("%s: %v", key, err)
		}
		if got, err := v.Text(); got != want || err != nil || v.Class() != String {
			t.Errorf("%s: %q, %v; want %q", key, got, err, want)
		}
	}
	for path, want := range s.Links {
		group, _, err := f.Root().Lookup(path)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		err = group.Links(func(link Link) error {
			got = append(got, string(link.Name))
			if o, _, err := group.Lookup(string(link.Name)); o != link.Object {
				return fmt.Errorf("lookup of %.20s differs: %w", link.Name, err)
			}
			return nil
		})
		slices.Sort(got)
		if err != nil || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s: %d links, %v; want %d", path, len(got), err, len(want))
		}
		for _, absent := range []string{"link 5", "!", "~", "link 0/below"} {
			if _, found, err := group.Lookup(absent); found || err != nil {
				t.Errorf("%s/%s: found %v, %v", path, absent, found, err)
			}
		}
	}
	if err := f.Walk(ignore{}); err != nil {
		t.Error(err)
	}
}

type ignore struct{}

func (ignore) ExternalLink(string) error  { return nil }
func (ignore) VirtualSource(Source) error { return nil }
func (ignore) RawSlot(Slot) error         { return nil }

func TestReadsWhatTheLibraryWrote(t *testing.T) {
	for name, s := range samples(t) {
		t.Run(name, func(t *testing.T) {
			for _, file := range []format.File{h5test.NewFile(s.data), bytes.NewReader(s.data)} {
				f, err := Open(file)
				if err != nil {
					t.Fatal(err)
				}
				if !HasSignature(s.data) || f.Length() != int64(len(s.data)) {
					t.Errorf("signed %v, length %d of %d", HasSignature(s.data), f.Length(), len(s.data))
				}
				s.check(t, f)
			}
		})
	}
}

func TestKinds(t *testing.T) {
	for _, name := range []string{"hdf5-1.10.8/old", "hdf5-2.2.0/latest"} {
		root := open(t, samples(t)[name].data).Root()
		for path, want := range map[string]Kind{"a": Group, "scalar": Dataset, "committed": Datatype} {
			o, _, _ := root.Lookup(path)
			if got, err := o.Kind(); got != want || err != nil {
				t.Errorf("%s %s: kind %d, %v", name, path, got, err)
			}
		}
		if _, _, err := root.Lookup("loop"); !errors.Is(err, format.ErrBad) {
			t.Errorf("a cycle of soft links: %v", err)
		}
	}
}

func TestUserBlockAddedLater(t *testing.T) {
	for _, name := range []string{"hdf5-1.10.8/old", "hdf5-2.2.0/latest"} {
		s := samples(t)[name]
		data := append(make([]byte, 1<<16), s.data...)
		f, err := Open(bytes.NewReader(data))
		if err != nil || f.Length() != int64(len(data)) {
			t.Fatalf("%s: %v, or a wrong length", name, err)
		}
		s.check(t, f)
	}
}

func TestOtherFiles(t *testing.T) {
	for _, data := range []string{"", Signature[:7], "root\x00\x00\xf4\x00", strings.Repeat(" ", 1536) + Signature} {
		if _, err := Open(strings.NewReader(data)); !errors.Is(err, format.ErrOther) || HasSignature([]byte(data)) {
			t.Errorf("%.20q: %v", data, err)
		}
	}
}

func TestEveryTruncation(t *testing.T) {
	for _, name := range []string{"hdf5-1.10.8/small-old", "hdf5-2.2.0/small-latest"} {
		s := samples(t)[name]
		for n := len(Signature); n < len(s.data); n++ {
			f, err := Open(bytes.NewReader(s.data[:n]))
			if err != nil {
				if n >= 96 || !errors.Is(err, errTruncated) {
					t.Fatalf("%s cut at %d: %v", name, n, err)
				}
				continue
			}
			if f.Length() != int64(len(s.data)) {
				t.Fatalf("%s cut at %d: length %d", name, n, f.Length())
			}
			if got, err := digestAt(f, "energy"); got != s.Ints["energy"] && !errors.Is(err, errTruncated) {
				t.Fatalf("%s cut at %d: %v", name, n, err)
			}
		}
	}
}

func TestChecksumsAreVerified(t *testing.T) {
	s := samples(t)["hdf5-2.2.0/latest"]
	for _, magic := range strings.Fields("OHDR OCHK FRHP FHIB FHDB BTHD BTIN BTLF FAHD FADB EAHD EAIB EASB EADB") {
		data := slices.Clone(s.data)
		for at := range data {
			if bytes.HasPrefix(data[at:], []byte(magic)) {
				data[at+10] ^= 1
			}
		}
		f := open(t, data)
		err := f.Walk(ignore{})
		for _, key := range slices.Sorted(maps.Keys(s.Ints)) {
			if err == nil {
				_, err = digestAt(f, key)
			}
		}
		if err == nil || !strings.Contains(err.Error(), "checksum") {
			t.Errorf("%s: %v", magic, err)
		}
	}
}

// sparse is a file that is followed by zeros, and counts what is read.
type sparse struct {
	data []byte
	read int
	err  error
}

func (*sparse) Size() int64 { return 100 << 30 }

func (s *sparse) ReadAt(p []byte, at int64) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	s.read += len(p)
	clear(p)
	copy(p, s.data[min(at, int64(len(s.data))):])
	return len(p), nil
}

func TestALargeFileCostsOnePage(t *testing.T) {
	file := &sparse{data: samples(t)["hdf5-1.10.8/small-old"].data}
	f, err := Open(file)
	if err == nil {
		err = f.Walk(ignore{})
	}
	if err != nil || file.read != pageSize {
		t.Errorf("read %d bytes: %v", file.read, err)
	}
}

func TestReadErrorsPassUp(t *testing.T) {
	failure := errors.New("the disk failed")
	if _, err := Open(&sparse{err: failure}); !errors.Is(err, failure) {
		t.Error(err)
	}
}
