package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	mifMembers = 512
	smallFiles = 20_000
	smallInDir = 100
)

// A Workload is a tree of incompressible files, the same on every run.
type Workload struct {
	shape string // also seeds the sizes and contents
	count int    // of small files
}

// ParseWorkload returns the named workload:
//
//	one      a file of 1 GiB
//	huge     a file of 4 GiB
//	mif      a simulation's dump: 512 members of 1 to 3 MiB, and a small root
//	small    20,000 files of 1 to 16 KiB, 100 to a directory
//	small:N  the same with N files
func ParseWorkload(name string) (Workload, error) {
	switch name {
	case "one", "huge", "mif":
		return Workload{shape: name}, nil
	case "small":
		return Small(smallFiles), nil
	}
	if digits, ok := strings.CutPrefix(name, "small:"); ok {
		if n, err := strconv.Atoi(digits); err == nil && n > 0 {
			return Small(n), nil
		}
	}
	return Workload{}, fmt.Errorf("unknown workload %q: use one, huge, mif, small or small:COUNT", name)
}

// Small returns the small workload with a chosen number of files.
func Small(files int) Workload { return Workload{shape: "small", count: files} }

// String returns the name that ParseWorkload takes.
func (w Workload) String() string {
	if w.shape == "small" && w.count != smallFiles {
		return fmt.Sprintf("small:%d", w.count)
	}
	return w.shape
}

// Size returns the number of files and the sum of their sizes.
func (w Workload) Size() (files int, bytes int64) {
	for _, size := range w.files() {
		files++
		bytes += size
	}
	return files, bytes
}

// Write creates the workload below dir, which it makes if need be.
func (w Workload) Write(ctx context.Context, dir string) error {
	content := w.random("content")
	made := ""
	for name, size := range w.files() {
		path := filepath.Join(dir, name)
		if parent := filepath.Dir(path); parent != made {
			if err := os.MkdirAll(parent, 0o755); err != nil {
				return err
			}
			made = parent
		}
		if err := writeFile(ctx, path, size, content); err != nil {
			return err
		}
	}
	return nil
}

func (w Workload) random(purpose string) *rand.ChaCha8 {
	return rand.NewChaCha8(sha256.Sum256([]byte(w.shape + " " + purpose)))
}

// files yields each file's relative path and size.
func (w Workload) files() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		rng := rand.New(w.random("sizes"))
		switch w.shape {
		case "one":
			yield("big.bin", gib)
		case "huge":
			yield("big.bin", 4*gib)
		case "mif":
			for i := range mifMembers {
				if !yield(fmt.Sprintf("run/run_%07d.dat", i), mib+rng.Int64N(2*mib)) {
					return
				}
			}
			yield("run.master", 20_000)
		case "small":
			for i := range w.count {
				if !yield(fmt.Sprintf("step%03d/rank%06d.dat", i/smallInDir, i), kib+rng.Int64N(15*kib)) {
					return
				}
			}
		}
	}
}

func writeFile(ctx context.Context, path string, size int64, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { f.Close() })() // Closing the file ends a long copy.
	_, err = io.CopyN(f, content, size)
	return cmp.Or(ctx.Err(), err, f.Close())
}
