package lab

import (
	"bytes"
	"compress/flate"
	"os"
	"path/filepath"
	"testing"
)

func TestWorkloadShapes(t *testing.T) {
	for _, c := range []struct {
		name     string
		files    int
		meanSize int64 // to within 5%
	}{
		{"one", 1, gib},
		{"huge", 1, 4 * gib},
		{"mif", 513, 2 * mib},
		{"small", 20_000, 17 * kib / 2},
		{"small:200000", 200_000, 17 * kib / 2},
	} {
		w, err := ParseWorkload(c.name)
		if err != nil || w.String() != c.name {
			t.Fatalf("ParseWorkload(%q) = %v, %v", c.name, w, err)
		}
		files, size := w.Size()
		if mean := size / int64(files); files != c.files || mean < c.meanSize*95/100 || mean > c.meanSize*105/100 {
			t.Errorf("%s has %d files of %d bytes on average, want %d of %d", c.name, files, mean, c.files, c.meanSize)
		}
	}
	for _, name := range []string{"", "big", "small:", "small:0", "small:-1", "one:2"} {
		if _, err := ParseWorkload(name); err == nil {
			t.Errorf("ParseWorkload(%q) succeeded", name)
		}
	}
}

func TestWorkloadIsRepeatableAndIncompressible(t *testing.T) {
	w := Small(150)
	written := func() (all []byte) {
		dir := t.TempDir()
		if err := w.Write(t.Context(), dir); err != nil {
			t.Fatal(err)
		}
		paths, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, data...)
		}
		if files, size := w.Size(); len(paths) != files || int64(len(all)) != size {
			t.Fatalf("wrote %d files of %d bytes, but Size says %d and %d", len(paths), len(all), files, size)
		}
		return all
	}
	data := written()
	if !bytes.Equal(data, written()) {
		t.Error("two runs wrote different data")
	}
	var packed bytes.Buffer
	z, _ := flate.NewWriter(&packed, flate.BestSpeed)
	if _, err := z.Write(data); err != nil || z.Close() != nil || packed.Len() < len(data) {
		t.Errorf("%d bytes compress to %d (%v)", len(data), packed.Len(), err)
	}
}
