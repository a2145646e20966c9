package pipe_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"haul/internal/engine"
	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/pipe"
	"haul/internal/storage/posix"
	"haul/internal/storage/storagetest"
	"haul/internal/transport"
	"haul/pipeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// upload runs a job that makes a file from a stream.
func upload(t *testing.T, j enginetest.Job, from io.Reader, file string) (job.Summary, error) {
	j.Spec.ID, j.Spec.FromStream, j.Spec.NoFsync = 1, true, true
	j.Spec.Operands, j.Spec.Dest = []job.Operand{{Path: "-", Name: "stream"}}, file
	input := pipe.NewInput(from, "stream", 0o644)
	defer input.Stop()
	dest := posix.Local().NewDest(j.Spec, false)
	defer dest.Close()
	j.Source, j.Dest = input, engine.Destination{FS: dest, Publisher: engine.NewPlain}
	return j.Run(t)
}

// download runs one attempt at writing a file to an Output.
func download(t *testing.T, j enginetest.Job, file string, to *pipe.Output) (job.Summary, error) {
	j.Spec.ID, j.Spec.FromStream, j.Spec.Operands = 1, false, []job.Operand{{Path: file, Name: "stream"}}
	source, err := posix.Local().OpenSource(t.Context(), j.Spec, nil)
	check.Must(t, err)
	defer source.Close()
	j.Source, j.Dest = source, engine.Destination{FS: to, Publisher: engine.NewPlain}
	return j.Run(t)
}

func plainJob() enginetest.Job { return enginetest.Job{Spec: new(job.Spec)} }

// faultyLane damages one of its blocks, or dies with it.
type faultyLane struct {
	transport.Lane
	sound int
	dies  bool
}

func (l *faultyLane) Send(slot *pipeline.Slot) error {
	l.sound--
	if l.sound == -1 && l.dies {
		l.Close()
	} else if l.sound == -1 {
		slot.Body()[0] ^= 1
	}
	return l.Lane.Send(slot)
}

// ragged returns reads of any length.
type ragged struct {
	io.Reader
	random *rand.Rand
}

func (r ragged) Read(p []byte) (int, error) { return r.Reader.Read(p[:r.random.IntN(len(p)+1)]) }

func TestAnyStreamComesBackWhole(t *testing.T) {
	const block = pipeline.Payload
	sizes := []int{0, 1, block - 1, block, block + 1, 4 * block, 41*block + 5}
	for seed := range 21 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		data := storagetest.Random(byte(seed), sizes[seed%len(sizes)])
		if seed%3 == 0 { // Zeros are named and not sent, also at the end.
			clear(data[random.IntN(len(data)+1):])
		}
		j := enginetest.Job{Spec: &job.Spec{Compress: seed%4 == 0}, RTT: time.Duration(seed%2) * 5 * time.Millisecond}
		j.FirstLane = func(lane transport.Lane) transport.Lane {
			return &faultyLane{Lane: lane, sound: random.IntN(3), dies: seed%5 < 3}
		}
		file := filepath.Join(t.TempDir(), "file")
		summary, err := upload(t, j, iotest.DataErrReader(ragged{bytes.NewReader(data), rand.New(rand.NewPCG(uint64(seed), 1))}), file)
		stored, _ := os.ReadFile(file)
		if err != nil || stored == nil || !bytes.Equal(stored, data) || summary.Files != 1 || summary.Bytes != int64(len(data)) || !summary.Verified {
			t.Fatalf("seed %d: %d bytes of %d were stored: %+v, %v", seed, len(stored), len(data), summary, err)
		}
		var back bytes.Buffer
		summary, err = download(t, j, file, pipe.NewOutput(&back))
		if err != nil || !bytes.Equal(back.Bytes(), data) || summary.Files != 1 || !summary.Verified {
			t.Fatalf("seed %d: %d bytes of %d came back: %+v, %v", seed, back.Len(), len(data), summary, err)
		}
	}
}

func TestAStreamThatFailsLeavesTheOldFileAndNothingElse(t *testing.T) {
	for _, size := range []int{0, 3 << 20, 12 << 20} {
		dir := t.TempDir()
		file := filepath.Join(dir, "file")
		check.Must(t, os.WriteFile(file, []byte("old"), 0o644))
		// A decompressor fails so for a truncated archive, and io.ReadFull would take it for a short last read.
		_, err := upload(t, plainJob(), io.MultiReader(bytes.NewReader(storagetest.Random(1, size)), iotest.ErrReader(io.ErrUnexpectedEOF)), file)
		kept, _ := os.ReadFile(file)
		names, _ := os.ReadDir(dir)
		if err == nil || string(kept) != "old" || len(names) != 1 {
			t.Errorf("after %d bytes: the error is %v, the file has %d bytes, and the directory %v", size, err, len(kept), names)
		}
	}
}

// endless counts what is read of it.
type endless struct{ read atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	e.read.Add(int64(len(p)))
	return len(p), nil
}

func TestAnInputReadsOnlyALittleAheadAndForgetsWhatIsDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const block, ahead = pipeline.Payload, 8 << 20
		var from endless
		input := pipe.NewInput(&from, "stream", 0o644)
		defer input.Stop()
		reader, err := input.Open(t.Context(), nil)
		check.Must(t, err)
		synctest.Wait()
		if from.read.Load() != 0 {
			t.Fatal("it has read before it was asked to")
		}
		buf := make([]byte, block)
		for at := int64(0); at < 4*ahead; at += block {
			_, err := input.Await(t.Context(), at)
			check.Must(t, err)
			_, err = reader.ReadAt(buf, at)
			check.Must(t, err)
			if at > 0 { // The first block is late.
				input.Release(ranges.Range{Start: at, End: at + block})
			}
			synctest.Wait()
			if got := from.read.Load() - at - block; got != ahead {
				t.Fatalf("at %d it is %d bytes ahead", at, got)
			}
		}
		_, late := reader.ReadAt(buf, 0)
		_, delivered := reader.ReadAt(buf, block)
		if late != nil || !errors.Is(delivered, storage.ErrReleased) {
			t.Errorf("the late block gives %v, and one behind it %v", late, delivered)
		}
	})
}

// tripwire calls a function once, in the write that passes an offset. That write fails if the function does.
type tripwire struct {
	bytes.Buffer
	at   int
	trip func() error
}

func (w *tripwire) Write(p []byte) (int, error) {
	if trip := w.trip; trip != nil && w.Len()+len(p) > w.at {
		w.trip = nil
		if err := trip(); err != nil {
			n, _ := w.Buffer.Write(p[:w.at-w.Len()])
			return n, err
		}
	}
	return w.Buffer.Write(p)
}

func appendTo(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

func TestAnOutputNeverJoinsTwoVersions(t *testing.T) {
	// The file is larger than what an Output asks for ahead.
	first, second := storagetest.Random(1, 18<<20), storagetest.Random(2, 18<<20)
	file := filepath.Join(t.TempDir(), "file")
	// save gives each version the same size and time.
	save := func(data []byte) error {
		return errors.Join(os.WriteFile(file, data, 0o644), os.Chtimes(file, time.Time{}, time.Unix(1e9, 0)))
	}
	cut := func() error { return io.ErrClosedPipe }
	for name, c := range map[string]struct {
		during, between func() error
		// want is nil if the download must fail.
		want []byte
	}{
		"it carries on after a cut": {cut, func() error { return nil }, first},
		"it changes after a cut":    {cut, func() error { return save(second) }, nil},
		"it changes while read":     {func() error { return save(second) }, nil, nil},
		"it grows while read":       {func() error { return appendTo(file, "more") }, nil, slices.Concat(first, []byte("more"))},
		"a longer one replaces it":  {cut, func() error { return save(slices.Concat(second, []byte("more"))) }, nil},
	} {
		check.Must(t, save(first))
		to := &tripwire{at: 100_001, trip: c.during}
		output := pipe.NewOutput(to)
		_, err := download(t, plainJob(), file, output)
		if c.between != nil {
			check.Must(t, c.between())
			_, err = download(t, plainJob(), file, output)
		}
		isWhole := err == nil && bytes.Equal(to.Bytes(), c.want)
		isCutShort := err != nil && c.want == nil && to.Len() < len(first) && bytes.HasPrefix(first, to.Bytes())
		if !isWhole && !isCutShort {
			t.Errorf("%s: %d bytes were written, and the error is %v", name, to.Len(), err)
		}
	}
}
