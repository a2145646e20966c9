package silo

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"haul/fileset/internal/format"
	"haul/fileset/internal/formattest"
	"haul/fileset/internal/hdf5"
)

// sample is a master that Silo wrote, with the files that Silo finds in it.
type sample struct {
	data []byte
	want []string
}

func samples(t testing.TB) map[string]sample {
	t.Helper()
	all := map[string]sample{}
	for file, data := range formattest.Unpack(t, "testdata/masters.tar.gz") {
		name, isList := strings.CutSuffix(file, ".expected")
		s := all[name]
		if isList {
			s.want = strings.FieldsFunc(data, func(r rune) bool { return r == '\n' })
		} else {
			s.data = []byte(data)
		}
		all[name] = s
	}
	return all
}

func readEither(root *format.Root) (format.Info, error) {
	file, err := hdf5.Open(root.File)
	if errors.Is(err, format.ErrOther) {
		return Read(root)
	} else if err != nil {
		return format.Info{}, err
	}
	return ReadHDF5(root, file)
}

func list(data []byte) (info format.Info, names []string, err error) {
	info, err = readEither(&format.Root{File: bytes.NewReader(data), Name: "root", Emit: func(ref format.Ref) error {
		names = append(names, ref.Name)
		return nil
	}})
	return info, names, err
}

func TestAgreesWithSilo(t *testing.T) {
	all := samples(t)
	if len(all) == 0 {
		t.Fatal("no samples")
	}
	for name, s := range all {
		driver, _, isMaster := strings.Cut(name, "-")
		if !isMaster {
			continue
		}
		info, got, err := list(s.data)
		if err != nil || info != (format.Info{Format: "silo-" + driver}) || !slices.Equal(got, s.want) {
			t.Errorf("%s: %+v, %v\n got %q\nwant %q", name, info, err, got, s.want)
		}
	}
}

func TestOtherFormats(t *testing.T) {
	all := samples(t)
	for name, data := range map[string][]byte{
		"empty":      nil,
		"text":       []byte("long enough to have had the magic\n"),
		"plain PDB":  []byte(strings.NewReplacer("Group", "Other", "_silolibinfo", "_somelibinfo").Replace(string(all["pdb-lists"].data))),
		"plain HDF5": all["plain"].data,
	} {
		if _, got, err := list(data); !errors.Is(err, format.ErrOther) || got != nil {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestDeepDirectories(t *testing.T) {
	if _, _, err := list(samples(t)["deep"].data); !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), "directories nest") {
		t.Error(err)
	}
}

func TestEveryTruncation(t *testing.T) {
	all := samples(t)
	for _, name := range []string{"pdb-lists", "pdb-sgi-schemes", "pdb-domain", "hdf5-lists"} {
		s := all[name]
		for size := len("!<<PDB:II>>!\n"); size < len(s.data); size++ {
			_, got, err := list(s.data[:size])
			// An HDF5 file may lose bytes that name nothing. Its superblock tells of that.
			unharmed := name == "hdf5-lists" && err == nil && slices.Equal(got, s.want)
			if !errors.Is(err, format.ErrBad) && !unharmed {
				t.Fatalf("%s cut to %d bytes: %q, %v", name, size, got, err)
			}
		}
	}
}

func TestCorruptPDB(t *testing.T) {
	all := samples(t)
	for _, c := range []struct{ sample, old, new, want string }{
		{"pdb-lists", "'<i>7'", "'<i>8'", "counts 8 blocks and lists 7"},
		{"pdb-lists", "'<i>7'", "'<i>6'", "counts 6 blocks and lists 7"},
		{"pdb-lists", "'<i>7'", "'<f>7'", "for a count"},
		{"pdb-lists", "\x01\nmeshnames\x00", "\x01\nmeshnamez\x00", "does not name its blocks"},
		{"pdb-lists", "/p_varnames\x01char", "/p_varnamez\x01char", "lacks the variable"},
		{"pdb-lists", "/p_varnames\x01char", "/p_varnames\x01long", "is not text"},
		{"pdb-lists", "/p_varnames\x01char\x01", "/p_varnames\x01char\x019999999999", "truncated"},
		{"pdb-lists", "/p_varnames\x01char\x01", "/p_varnames\x01char\x01x", "symbol table is corrupt"},
		{"pdb-lists", "Blocks:\n", "Blocks:\n/p_varnames\x012 200 1 300 1\n", "several pieces"},
		{"pdb-schemes", "/sub/ranks\x01integer", "/sub/ranks\x01float", "does not hold integers"},
		{"pdb-schemes", "/sub/ranks\x01integer\x014", "/sub/ranks\x01integer\x012147483648", "limit is 8000000"},
	} {
		_, _, err := list(bytes.ReplaceAll(all[c.sample].data, []byte(c.old), []byte(c.new)))
		if !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q for %q: %v; want an error with %q", c.new, c.old, err, c.want)
		}
	}
}

func checkOutcome(t *testing.T, data []byte) {
	t.Helper()
	errEnough, left := errors.New("enough names"), 1000
	_, err := readEither(&format.Root{File: bytes.NewReader(data), Emit: func(ref format.Ref) error {
		if ref.Name == "" || len(ref.Name) > format.MaxName {
			t.Errorf("a name of %d bytes", len(ref.Name))
		}
		left--
		if left == 0 {
			return errEnough
		}
		return nil
	}})
	if err != nil && !errors.Is(err, format.ErrBad) && !errors.Is(err, format.ErrOther) && !errors.Is(err, errEnough) {
		t.Fatalf("an error of no known kind: %v", err)
	}
}

func TestRandomDamage(t *testing.T) {
	all, random := samples(t), rand.New(rand.NewPCG(1, 2))
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for range 100 {
			data := slices.Clone(all[name].data)
			for range 8 {
				data[random.IntN(len(data))] = byte(random.Uint32())
			}
			checkOutcome(t, data)
		}
	}
}

func FuzzPDB(f *testing.F)  { fuzz(f, "pdb-lists", "pdb-sgi-schemes") }
func FuzzHDF5(f *testing.F) { fuzz(f, "hdf5-lists", "hdf5-schemes") }

func fuzz(f *testing.F, seeds ...string) {
	all := samples(f)
	for _, name := range seeds {
		f.Add(all[name].data)
	}
	f.Fuzz(checkOutcome)
}

// failingFile fails once it has been read a number of times.
type failingFile struct {
	format.File
	left *int
}

var errCaller = errors.New("the caller's own error")

func (f failingFile) ReadAt(p []byte, offset int64) (int, error) {
	*f.left--
	if *f.left < 0 {
		return 0, errCaller
	}
	return f.File.ReadAt(p, offset)
}

func TestCallersErrorsPassUp(t *testing.T) {
	all := samples(t)
	for _, name := range []string{"pdb-lists", "pdb-schemes", "hdf5-lists", "hdf5-schemes"} {
		file := bytes.NewReader(all[name].data)
		if _, err := readEither(&format.Root{File: file, Emit: func(format.Ref) error { return errCaller }}); !errors.Is(err, errCaller) {
			t.Errorf("%s, when Emit fails: %v", name, err)
		}
		for reads := 0; ; reads++ {
			left := reads
			_, err := readEither(&format.Root{File: failingFile{file, &left}, Emit: func(format.Ref) error { return nil }})
			if left >= 0 {
				break
			}
			if !errors.Is(err, errCaller) {
				t.Fatalf("%s, when read %d fails: %v", name, reads, err)
			}
		}
	}
}

func BenchmarkSmallFiles(b *testing.B) {
	all := samples(b)
	for _, name := range []string{"pdb-domain", "hdf5-domain", "plain"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, _, err := list(all[name].data); err != nil && !errors.Is(err, format.ErrOther) {
					b.Fatal(err)
				}
			}
		})
	}
}
