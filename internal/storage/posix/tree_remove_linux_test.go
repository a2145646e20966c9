package posix

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"haul/internal/lab/check"
	"haul/internal/storage"
)

func disposeTree(t *testing.T) (tree storage.SetTree, path string) {
	dir, trees := t.TempDir(), Local().OpenTree(t.Context(), storage.TreeOptions{})
	t.Cleanup(trees.Close)
	return trees.In(dir), filepath.Join(dir, "file")
}

func TestAFileThatIsOpenForWritingIsNotDisposedOf(t *testing.T) {
	tree, path := disposeTree(t)
	file, err := os.Create(path)
	check.Must(t, err)
	if classify(int(file.Fd())) == sharedStorage {
		t.Skip("the temporary directory is on storage whose leases tell nothing")
	}
	item, err := tree.Lstat("file")
	check.Must(t, err)
	if _, err := tree.RemoveVersion("file", item.Version(), false); !errors.Is(err, storage.ErrInUse) || tree.CheckWriters("file", false) == nil {
		t.Fatalf("while it is open: %v", err)
	}
	check.Must(t, file.Close())
	_, err = tree.RemoveVersion("file", item.Version(), false)
	check.Must(t, err)
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestDisposingNeverTakesAFileThatReplacedTheVersion(t *testing.T) {
	tree, path := disposeTree(t)
	for round := range 500 {
		text := fmt.Sprint("the next version, ", round)
		check.Must(t, os.WriteFile(path, nil, 0o644))
		check.Must(t, os.WriteFile(path+".new", []byte(text), 0o644))
		item, err := tree.Lstat("file")
		check.Must(t, err)
		var writer sync.WaitGroup
		writer.Go(func() {
			for range round % 50 { // so that the rename falls at each step
				_, _ = os.Lstat(path)
			}
			check.Must(t, os.Rename(path+".new", path))
		})
		_, err = tree.RemoveVersion("file", item.Version(), false)
		writer.Wait()
		if got, _ := os.ReadFile(path); string(got) != text || err != nil && !errors.Is(err, storage.ErrChanged) && !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("round %d: the file holds %q after %v", round, got, err)
		}
	}
}
