package h5links

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
	"haul/fileset/internal/hdf5/h5test"
)

// set is a directory that generate.py wrote, and what its root was told to name.
type set struct {
	files fstest.MapFS
	Root  string
	Info  format.Info
	Refs  []format.Ref
}

func sets(tb testing.TB) map[string]*set {
	tb.Helper()
	all := map[string]*set{}
	for name, file := range h5test.Archives(tb) {
		parts := strings.SplitN(name, "/", 3)
		key := path.Join(parts[:2]...)
		if all[key] == nil {
			all[key] = &set{files: fstest.MapFS{}}
		}
		all[key].files[parts[2]] = file
		if parts[2] == "want.json" {
			if err := json.Unmarshal(file.Data, all[key]); err != nil {
				tb.Fatal(err)
			}
		}
	}
	return all
}

func (s *set) data() []byte { return s.files[s.Root].Data }

func (s *set) Open(name string) (format.OpenFile, error) {
	if s.files[name] == nil {
		return nil, fs.ErrNotExist
	}
	return h5test.NewFile(s.files[name].Data), nil
}

func (s *set) List(name string, each func(string, bool) error) error {
	entries, err := s.files.ReadDir(name)
	for _, entry := range entries {
		if err := each(entry.Name(), entry.IsDir()); err != nil {
			return err
		}
	}
	return err
}

var errEnough = errors.New("enough")

func (s *set) read(data []byte) (info format.Info, refs []format.Ref, err error) {
	root := &format.Root{File: h5test.NewFile(data), Name: s.Root, Dir: s, Emit: func(ref format.Ref) error {
		refs = append(refs, ref)
		if len(refs) > 1000 {
			return errEnough
		}
		return nil
	}}
	file, err := hdf5.Open(root.File)
	if err == nil {
		info, err = ReadHDF5(root, file)
	}
	return info, refs, err
}

// isRefused is true of the sets whose superblock does not lead to their driver's table of names.
func isRefused(name string) bool { return path.Base(name) == "multi-latest" }

func TestSetsFromTheLibrary(t *testing.T) {
	for name, s := range sets(t) {
		info, refs, err := s.read(s.data())
		if isRefused(name) {
			if !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), "multi driver") {
				t.Errorf("%s: %v", name, err)
			}
			continue
		}
		if err != nil || info != s.Info || !reflect.DeepEqual(refs, s.Refs) {
			t.Errorf("%s: %v\n got %v %v\nwant %v %v", name, err, info, refs, s.Info, s.Refs)
			continue
		}
		if file, _ := hdf5.Open(bytes.NewReader(s.data())); file.Length() != int64(len(s.data())) {
			t.Errorf("%s: length %d of %d", name, file.Length(), len(s.data()))
		}
	}
}

func TestNoTruncationGivesAShorterList(t *testing.T) {
	for name, s := range sets(t) {
		if !strings.HasPrefix(name, "sets-2") {
			continue
		}
		for n := range len(s.data()) {
			_, refs, err := s.read(s.data()[:n])
			if errors.Is(err, format.ErrBad) || errors.Is(err, format.ErrOther) {
				continue
			}
			if err != nil || !reflect.DeepEqual(refs, s.Refs) {
				t.Fatalf("%s cut at %d: %v, %v", name, n, refs, err)
			}
		}
	}
}

func TestALostPieceIsStillNamed(t *testing.T) {
	all := sets(t)
	for _, kind := range []string{"family", "unpadded", "inner", "multi"} {
		s := all["sets-1.10.8/"+kind+"-earliest"]
		s.files["run1_00000.h5"] = s.files[s.Root]
		for i, ref := range s.Refs[:len(s.Refs)-2] {
			whole := s.files[ref.Name]
			for _, damaged := range []*fstest.MapFile{nil, {}} {
				s.files[ref.Name] = damaged
				if damaged == nil {
					delete(s.files, ref.Name)
				}
				if _, refs, err := s.read(s.data()); err != nil || !reflect.DeepEqual(refs[i], ref) {
					t.Errorf("%s without %s: %v, %v", kind, ref.Name, refs, err)
				}
			}
			s.files[ref.Name] = whole
		}
	}
}

func TestTheRootsOfOtherFamiliesAreNoPieces(t *testing.T) {
	from := sets(t)["sets-1.10.8/unpadded-earliest"]
	for _, piecesAreLost := range []bool{false, true} {
		s := &set{files: fstest.MapFS{}, Root: "f0_step0.h5"}
		for i := range len(from.Refs) {
			s.files[fmt.Sprintf("f0_step%d.h5", i)] = from.files[from.Root]
			if piece := from.files[fmt.Sprintf("f%d.h5", i)]; piece != nil && !piecesAreLost {
				s.files[fmt.Sprintf("f%d_step0.h5", i)] = piece
			}
		}
		if _, refs, err := s.read(s.data()); err != nil || refs[0].Name != "f1_step0.h5" {
			t.Errorf("with pieces lost %v: %v, %v", piecesAreLost, refs, err)
		}
	}
}

func TestBlocksEndAtTheFirstGapOrTheStoredExtent(t *testing.T) {
	dir := &set{files: fstest.MapFS{"d0": {}, "d1": {}, "d2": {}, "d4": {}, "d2024": {}}}
	for stored, want := range map[int64]int{0: 3, 2: 3, 3: 3, 5: 5} {
		got := 0
		r := reader{root: &format.Root{Dir: dir, Emit: func(format.Ref) error { got++; return nil }}}
		if err := r.VirtualSource(hdf5.Source{Pattern: "d%b", Blocks: stored}); err != nil || got != want {
			t.Errorf("with an extent of %d blocks: %d members, %v; want %d", stored, got, err, want)
		}
	}
}

func TestALinkNeverFallsBackToItsOwnFile(t *testing.T) {
	s := sets(t)["sets-1.10.8/links-earliest"]
	data := s.data()
	s.Root = path.Base(s.Refs[0].Name)
	if _, refs, err := s.read(data); err != nil || refs[0].Fallbacks != nil || refs[1].Fallbacks == nil {
		t.Errorf("%v, %v", refs, err)
	}
}

func TestRefusals(t *testing.T) {
	all := sets(t)
	family, split := all["sets-1.10.8/family-earliest"], all["sets-1.10.8/split-earliest"]
	const endAt = 40
	huge := slices.Clone(family.data())
	binary.LittleEndian.PutUint64(huge[endAt:], 1024<<31)
	refused := func(want string, s set, root string, data []byte) {
		s.Root = root
		if _, _, err := s.read(data); !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v; want %q", err, want)
		}
	}
	refused("counts 2147483648 pieces", *family, family.Root, huge)
	refused("has no 0", *family, "renamed.h5", family.data())
	refused("does not fit", *split, "renamed.h5", split.data())
	refused("driver", *family, family.Root, bytes.Replace(family.data(), []byte("NCSAfami"), []byte("NCSAothr"), 1))

	for want, source := range map[string]hdf5.Source{
		"other than %b":            {Pattern: "a%1000000000b"},
		"a conversion":             {Pattern: "a%"},
		"counts 2147483648 blocks": {Pattern: "a%b", Blocks: 1 << 31},
		"a name of 4097":           {Pattern: strings.Repeat("a", format.MaxName+1)},
		"a name of 0":              {},
		"more than 32000000 times": {Pattern: "b%b", Blocks: 100},
	} {
		r := reader{root: &format.Root{Dir: split, Emit: func(format.Ref) error { return nil }}, refs: maxRefs - 50}
		if err := r.VirtualSource(source); !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v; want %q", err, want)
		}
	}
}

type failingDir struct{}

func (failingDir) Open(string) (format.OpenFile, error)        { return nil, errEnough }
func (failingDir) List(string, func(string, bool) error) error { return errEnough }

func TestErrorsOfEmitAndDirPassUp(t *testing.T) {
	for name, s := range sets(t) {
		if isRefused(name) {
			continue
		}
		root := &format.Root{File: bytes.NewReader(s.data()), Name: s.Root, Dir: failingDir{}, Emit: func(format.Ref) error { return errEnough }}
		file, err := hdf5.Open(root.File)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := ReadHDF5(root, file); errors.Is(err, errEnough) != (len(s.Refs) > 0) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzReadHDF5(f *testing.F) {
	all := sets(f)
	names := slices.Sorted(maps.Keys(all))
	for i, name := range names {
		if strings.HasPrefix(name, "sets-2") {
			f.Add(uint8(i), all[name].data())
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		_, refs, err := all[names[int(which)%len(names)]].read(data)
		if err != nil && !errors.Is(err, format.ErrBad) && !errors.Is(err, format.ErrOther) && !errors.Is(err, errEnough) {
			t.Fatal(err)
		}
		for _, ref := range refs {
			if checkName(ref.Name) != nil || ref.Length < 0 {
				t.Fatal(ref)
			}
		}
	})
}

// BenchmarkNoRoot is what a sync pays for each small HDF5 file that names no other.
func BenchmarkNoRoot(b *testing.B) {
	all := sets(b)
	for _, name := range []string{"sets-1.10.8/plain-earliest", "sets-1.10.8/plain-latest"} {
		root := &format.Root{File: h5test.NewFile(all[name].data())}
		b.Run(path.Base(name), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				file, err := hdf5.Open(root.File)
				if err != nil {
					b.Fatal(err)
				}
				for _, name := range []string{"file_pattern", ".silo"} {
					if _, found, err := file.Root().Lookup(name); found || err != nil {
						b.Fatal(found, err)
					}
				}
				if _, err := ReadHDF5(root, file); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
