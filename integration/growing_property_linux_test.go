package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
)

// recordSize divides a page, so that no reader sees a part of an append.
const recordSize = 64

// fickleWriter mostly appends to a file, and remembers each state that it has given it.
type fickleWriter struct {
	random *rand.Rand
	path   string
	// calm is how many appends there are for each other change, on average.
	calm     int
	file     *os.File
	contents []byte
	// states holds the hash of each state, from before the file has it.
	states sync.Map
}

func (w *fickleWriter) becomes(contents []byte) {
	w.contents = contents
	w.states.Store(xxh3.Hash(contents), true)
}

func (w *fickleWriter) put(offset int) error {
	record := fmt.Appendf(nil, "%0*x\n", recordSize-1, w.random.Uint64())
	if offset == len(w.contents) {
		w.becomes(append(w.contents, record...))
	} else {
		copy(w.contents[offset:], record)
		w.becomes(w.contents)
	}
	_, err := w.file.WriteAt(record, int64(offset))
	return err
}

// rotate replaces the file by one of about a chunk, so that the files of the test have one chunk or two.
func (w *fickleWriter) rotate() (err error) {
	w.file.Close()
	w.becomes(randomBytes(byte(w.random.Uint32()), 256<<10-w.random.IntN(50)*recordSize))
	w.file, err = os.Create(w.path + ".new")
	if err != nil {
		return err
	}
	_, err = w.file.Write(w.contents)
	return errors.Join(err, os.Rename(w.file.Name(), w.path))
}

func (w *fickleWriter) step() error {
	records := len(w.contents) / recordSize
	switch w.random.IntN(4 * w.calm) {
	case 0: // A header follows the data that it describes.
		return errors.Join(w.put(len(w.contents)), w.put(0))
	case 1:
		return w.put(w.random.IntN(records) * recordSize)
	case 2:
		w.becomes(w.contents[:max(records-w.random.IntN(20), 1)*recordSize])
		return w.file.Truncate(int64(len(w.contents)))
	case 3:
		return w.rotate()
	}
	return w.put(len(w.contents))
}

func TestEachCopyOfAFickleFileIsAStateThatItHad(t *testing.T) {
	t.Parallel()
	const seed, runs = 1, 4
	source, once, watched := tempDir(t), tempDir(t), tempDir(t)
	writers := make(map[string]*fickleWriter)
	var stops []func()
	for i, calm := range []int{2, 10, 40, 200, 2000} {
		name := fmt.Sprint(calm, ".log")
		w := &fickleWriter{random: rand.New(rand.NewPCG(seed, uint64(i))), path: source + "/" + name, calm: calm}
		must(t, w.rotate())
		t.Cleanup(func() { w.file.Close() })
		writers[name], stops = w, append(stops, keepWriting(t, 2*time.Millisecond, w.step))
	}
	checkCopies := func() error {
		for name, w := range writers {
			for _, path := range []string{once + "/" + name, watched + "/" + name} {
				copied, err := os.ReadFile(path)
				if err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
				if _, wasState := w.states.Load(xxh3.Hash(copied)); err == nil && !wasState {
					return fmt.Errorf("%s holds %d bytes that the source never held", path, len(copied))
				}
			}
		}
		return nil
	}
	keepWriting(t, 50*time.Millisecond, checkCopies)
	watch := local.connect(t, direct, source, watched).startWatch("--exclude=*.new")
	l := push.connect(t, direct, source, once)
	for range runs {
		if r := l.sync("--exclude=*.new"); r.code != 3 {
			r.want(0)
		}
		must(t, checkCopies())
	}
	for _, stop := range stops {
		stop()
	}
	l.sync().want(0)
	wantContents(t, source, once)
	watch.awaitWholePass(source, watched)
	watch.endWatch()
	wantContents(t, source, watched)
}
