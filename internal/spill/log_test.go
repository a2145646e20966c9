package spill

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestLogMatchesASlice(t *testing.T) {
	noise := make([]byte, 2*logMemory)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	sizes := rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(0, 2*streamRead),
		rapid.SampledFrom([]int{seekRead, logMemory / 2, logMemory + 1}))
	rapid.Check(t, func(t *rapid.T) {
		var l Log
		defer l.Close()
		var records [][]byte
		bounds := []int64{0}
		read := func(t *rapid.T, dir direction) {
			i := rapid.IntRange(0, len(records)).Draw(t, "boundary")
			step, want, to := l.At, i, i+1
			if dir == backward {
				step, want, to = l.Before, i-1, i-1
			}
			got, offset, err := step(bounds[i])
			if want < 0 || want == len(records) {
				if !errors.Is(err, io.EOF) {
					t.Fatalf("past the end: %v", err)
				}
			} else if err != nil || offset != bounds[to] || !bytes.Equal(got, records[want]) {
				t.Fatalf("record %d: %d bytes, offset %d, %v", want, len(got), offset, err)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				record := noise[len(records):][:sizes.Draw(t, "size")]
				offset, err := l.Append(record)
				if err != nil || offset != bounds[len(records)] {
					t.Fatalf("appended at %d, %v", offset, err)
				}
				records, bounds = append(records, record), append(bounds, l.End())
			},
			"at":     func(t *rapid.T) { read(t, forward) },
			"before": func(t *rapid.T) { read(t, backward) },
		})
	})
}

func TestLongLogIsReadBothWaysInFlatMemory(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	const count = 400_000
	var l Log
	for i := range count {
		_, err := l.Append([]byte(strconv.Itoa(i)))
		check.Must(t, err)
	}
	offset := int64(0)
	expect := func(i int, step func(int64) ([]byte, int64, error)) {
		record, to, err := step(offset)
		if err != nil || string(record) != strconv.Itoa(i) {
			t.Fatalf("record %d is %q, %v", i, record, err)
		}
		offset = to
	}
	for i := range count {
		expect(i, l.At)
	}
	for i := range count {
		expect(count-1-i, l.Before)
	}
	if held := cap(l.tail) + cap(l.window); l.file == nil || held > 3<<20 {
		t.Errorf("%d of %d bytes are in memory", held, l.End())
	}
	if names, err := os.ReadDir(dir); err != nil || len(names) > 0 {
		t.Errorf("the temporary directory holds %v, %v", names, err)
	}
	check.Must(t, l.Close())
	check.Must(t, l.Close())
}

func TestLogRequeuesItsOwnRecord(t *testing.T) {
	var l Log
	defer l.Close()
	want := bytes.Repeat([]byte("abcdefg"), logMemory/30)
	offset, err := l.Append(want)
	check.Must(t, err)
	for range 20 {
		record, _, err := l.At(offset)
		if err != nil || !bytes.Equal(record, want) {
			t.Fatalf("the record at %d changed, %v", offset, err)
		}
		offset, err = l.Append(record)
		check.Must(t, err)
	}
}

func TestLogRefusesWrongOffsets(t *testing.T) {
	var l Log
	defer l.Close()
	_, err := l.Append([]byte("a record of some length"))
	check.Must(t, err)
	for _, offset := range []int64{-1, 5, l.End() + 1} {
		for _, step := range []func(int64) ([]byte, int64, error){l.At, l.Before} {
			if record, _, err := step(offset); err == nil || errors.Is(err, io.EOF) {
				t.Errorf("offset %d gave %q, %v", offset, record, err)
			}
		}
	}
}

func TestLogWithoutATemporaryDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "missing")
	t.Setenv("TMPDIR", dir)
	var l Log
	defer l.Close()
	_, err := l.Append([]byte("small"))
	check.Must(t, err)
	_, err = l.Append(make([]byte, logMemory))
	check.Error(t, err, job.ErrFailed, dir, "temporary directory failed", "set TMPDIR")
	if record, _, err := l.Before(l.End()); string(record) != "small" {
		t.Errorf("after the failure the last record is %q, %v", record, err)
	}
}
