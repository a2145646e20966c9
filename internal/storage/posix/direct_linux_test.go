package posix

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// The tests that look at the cache run in virtual time, in which no window ends and so no trial of the cache begins.

const testBlock, testRequest = 256 << 10, 1 << 20

// pageAligned returns so many bytes of zeros that start on a page.
func pageAligned(t *testing.T, size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	check.Must(t, err)
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory
}

func alignedNoise(t *testing.T, size int) []byte {
	data := pageAligned(t, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// inRequests passes the part of a file's image from an offset on to ReadBatch or WriteBatch, as a job cuts it.
func inRequests(image []byte, offset int, move func([][]byte, int64) error) error {
	for request := range slices.Chunk(image[offset:], testRequest) {
		if err := move(slices.Collect(slices.Chunk(request, testBlock)), int64(offset)); err != nil {
			return err
		}
		offset += len(request)
	}
	return nil
}

// dirWithDirectIO returns a directory on a local disk.
func dirWithDirectIO(t *testing.T) string {
	dir := t.TempDir()
	file, err := os.CreateTemp(dir, "")
	check.Must(t, errors.Join(err, os.Remove(file.Name())))
	defer file.Close()
	fs := fileSystemOf(int(file.Fd()))
	if _, isOffered := directUnit(int(file.Fd())); !isOffered || fs.class != localStorage || !fs.writesDirectly() {
		t.Skip("the temporary directory is not on a local disk with direct I/O")
	}
	return dir
}

// cachedOf counts the bytes of a file that are in the page cache.
func cachedOf(t *testing.T, path string) (cached int) {
	file, err := os.Open(path)
	check.Must(t, err)
	defer file.Close()
	info, err := file.Stat()
	check.Must(t, err)
	return cachedIn(t, int(file.Fd()), 0, info.Size())
}

func cachedIn(t *testing.T, fd int, offset, length int64) (cached int) {
	bytes, known := cachedBytes(fd, fileSystemOf(fd).maps, offset, length)
	if !known {
		t.Skip("the kernel does not tell what is cached")
	}
	return int(bytes)
}

func wantContents(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	check.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s has %d bytes that are not the %d which were written", path, len(got), len(want))
	}
}

func spaceOf(t *testing.T, path string) int {
	var st unix.Stat_t
	check.Must(t, unix.Stat(path, &st))
	return int(st.Blocks * blockSize)
}

func batchesTo(w storage.Writer) func([][]byte, int64) error {
	return w.(storage.BatchWriter).WriteBatch
}

func publishStaged(t *testing.T, d *Dest, w storage.Writer) {
	check.Must(t, w.Seal())
	check.Must(t, storage.Publish(t.Context(), d, []storage.Writer{w})[0])
}

// storeInRequests writes a whole file, as a job does.
func storeInRequests(t *testing.T, d *Dest, e *job.Entry, data []byte) {
	w, err := d.Create(t.Context(), e)
	check.Must(t, err)
	check.Must(t, inRequests(data, 0, batchesTo(w)))
	publishStaged(t, d, w)
}

func TestALargeFileIsWrittenRoundTheCache(t *testing.T) {
	for _, size := range []int{largeFile, largeFile + 1, 2*largeFile + testBlock + pageSize, 3*largeFile - 1} {
		dir, data := dirWithDirectIO(t), alignedNoise(t, size)
		synctest.Test(t, func(t *testing.T) {
			storeInRequests(t, beginDest(t, dir), &job.Entry{Path: "file", Size: int64(size), Mode: 0o644}, data)
		})
		if cached := cachedOf(t, dir+"/file"); cached > maxUnit {
			t.Errorf("%d of %d bytes are cached, which is more than the tail", cached, size)
		}
		wantContents(t, dir+"/file", data)
	}
}

func TestShardsWriteRoundTheCacheUnlessTheyShareAFolio(t *testing.T) {
	if os.Getpagesize() != pageSize {
		t.Skip("the cuts are made for folios of up to 2 MiB")
	}
	const folio, size = 2 << 20, 8<<20 + 1
	cuts := []int64{0, folio, 2*folio + maxUnit, 3 * folio, size}
	wantDirect := []int64{folio, 0, 0, folio}
	dir, data := dirWithDirectIO(t), alignedNoise(t, size)
	synctest.Test(t, func(t *testing.T) {
		var shards sync.WaitGroup
		parts := make([]storage.Part, len(wantDirect))
		for i := range parts {
			group, err := beginDest(t, dir).Join(t.Context(), "job", i, storage.Contributor)
			check.Must(t, err)
			defer group.Close()
			parts[i], err = group.OpenPart(t.Context(), &job.Entry{Path: "file", Size: size, Part: &ranges.Range{Start: cuts[i], End: cuts[i+1]}})
			check.Must(t, err)
		}
		for i, part := range parts {
			shards.Go(func() {
				err := errors.Join(inRequests(data[:cuts[i+1]], int(cuts[i]), batchesTo(part.Writer)), part.Writer.Seal())
				if direct := part.Writer.(splitFile).direct.moved.Load(); err != nil || direct != wantDirect[i] {
					t.Errorf("shard %d has written %d bytes directly, want %d: %v", i, direct, wantDirect[i], err)
				}
			})
		}
		shards.Wait()
		wantContents(t, filepath.Join(dir, parts[0].Name), data)
		makeCold(t, filepath.Join(dir, parts[0].Name))
		wantContents(t, filepath.Join(dir, parts[0].Name), data)
	})
}

func TestAFileWithoutADirectDescriptorJustUsesTheCache(t *testing.T) {
	for _, spare := range []int64{0, 1} {
		dir, data := dirWithDirectIO(t), alignedNoise(t, 2*testRequest)
		d := beginDest(t, dir)
		release := leaveSpareDescriptors(spare)
		w, err := d.Create(t.Context(), &job.Entry{Path: "file", Size: int64(len(data)), Mode: 0o644})
		if err == nil {
			err = inRequests(data, 0, batchesTo(w))
		}
		release()
		check.Must(t, err)
		f := w.(*stagedFile)
		if f.writes.Load() != int64(len(data)/testBlock) || !f.direct.chooser.window.start.IsZero() {
			t.Errorf("with %d spare descriptors, the lock was taken %d times, and the chooser has %+v", spare, f.writes.Load(), f.direct.chooser.window)
		}
		publishStaged(t, d, w)
		wantContents(t, dir+"/file", data)
	}
}

// leaveSpareDescriptors takes all but so many.
func leaveSpareDescriptors(left int64) (release func()) {
	var taken int64
	for spareDescriptors().TryAcquire(1) {
		taken++
	}
	spareDescriptors().Release(left)
	return func() { spareDescriptors().Release(taken - left) }
}

func TestDirectWritesLeaveHolesOpen(t *testing.T) {
	const size = 4 * testRequest
	dir, data := dirWithDirectIO(t), alignedNoise(t, size)
	clear(data[testRequest+testBlock : 3*testRequest-testBlock])
	storeInRequests(t, beginDest(t, dir), &job.Entry{Path: "file", Size: size, Mode: 0o644, Sparse: true}, data)
	wantContents(t, dir+"/file", data)
	if space := spaceOf(t, dir+"/file"); space >= 3*testRequest {
		t.Errorf("the file takes %d bytes", space)
	}
}

// A file gets its ranges in any order and side by side: by either mode, as zeros, or from its old version. Meanwhile it is read,
// which fills the cache, and synced. Half of the files are resumed, over other bytes that are dirty in the cache.
func TestMixedWritesLoseNoByte(t *testing.T) {
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 0))
		size := 2*largeFile + rng.IntN(largeFile)
		dir, data := dirWithDirectIO(t), alignedNoise(t, size)
		e := &job.Entry{Path: "file", Size: int64(size), Mode: 0o644, Sparse: seed%3 == 0}
		check.Must(t, os.WriteFile(dir+"/file", data, 0o644))
		if seed%2 == 0 {
			stageWritten(t, beginDest(t, dir), e).KeepForResume()
		}
		d := beginDest(t, dir)
		d.Optional().Resumer.FindLeftovers(t.Context(), ".")
		w, _ := d.Optional().Resumer.Resume(t.Context(), e)
		if (w != nil) != (seed%2 == 0) {
			t.Fatalf("seed %d: the leftover is %v", seed, w)
		}
		have, err := d.Stat(t.Context(), "file")
		check.Must(t, err)
		old, err := d.Open(t.Context(), have)
		check.Must(t, err)
		if w == nil {
			w, err = d.Create(t.Context(), e)
			check.Must(t, err)
		}

		var writers sync.WaitGroup
		for _, write := range randomWrites(rng, w, old, data) {
			writers.Go(func() {
				if err := write(); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
		}
		writers.Wait()
		old.Close()
		publishStaged(t, d, w)
		wantContents(t, dir+"/file", data)
		makeCold(t, dir+"/file")
		wantContents(t, dir+"/file", data)
	}
}

// randomWrites returns calls that together cover a file. It clears the ranges of data that they write as zeros.
func randomWrites(rng *rand.Rand, w storage.Writer, old storage.Reader, data []byte) (writes []func() error) {
	for start := 0; start < len(data); {
		end := (start/pageSize + 1 + rng.IntN(48)) * pageSize
		if rng.IntN(4) == 0 {
			end += rng.IntN(pageSize)
		}
		part, offset := data[start:min(end, len(data))], int64(start)
		start = end
		switch rng.IntN(8) {
		case 0:
			clear(part)
			writes = append(writes, func() error { return w.Zero(ranges.Range{Start: offset, End: offset + int64(len(part))}) })
		case 1:
			writes = append(writes, func() error { return w.CopyFrom(old, part, offset) })
		case 2:
			writes = append(writes, func() error { return storage.EachPart([][]byte{part}, offset, w.WriteAt) })
		case 3:
			writes = append(writes, func() error { return readStaged(w, len(data)) }, w.(*stagedFile).awaitWriteback)
			fallthrough
		default:
			writes = append(writes, func() error { return batchesTo(w)(slices.Collect(slices.Chunk(part, 16*pageSize)), offset) })
		}
	}
	rng.Shuffle(len(writes), func(i, j int) { writes[i], writes[j] = writes[j], writes[i] })
	return writes
}

func readStaged(w storage.Writer, size int) error {
	r, err := w.Open()
	if err == nil {
		_, _ = r.ReadAt(make([]byte, size), 0) // The file may not have its size yet.
		r.Close()
	}
	return err
}

// makeCold takes a file out of the cache.
func makeCold(t *testing.T, path string) {
	file, err := os.Open(path)
	check.Must(t, err)
	defer file.Close()
	check.Must(t, file.Sync())
	dropCached(int(file.Fd()))
}

// writeCold makes a file of which no page has ever been cached, since dropping pages is only advice.
func writeCold(t *testing.T, path string, data []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_DIRECT, 0o644)
	check.Must(t, err)
	defer file.Close()
	padded := pageAligned(t, (len(data)/maxUnit+1)*maxUnit)
	copy(padded, data)
	_, err = file.Write(padded)
	check.Must(t, errors.Join(err, file.Truncate(int64(len(data)))))
	makeCold(t, path)
}

func openInSource(t *testing.T, dir string) storage.BatchReader {
	source := sourceIn(t, dir)
	r, err := source.Open(t.Context(), source.Stat(t.Context(), "file"))
	check.Must(t, err)
	t.Cleanup(func() { r.Close() })
	return r.(storage.BatchReader)
}

func wantRead(t *testing.T, r storage.BatchReader, want []byte) {
	t.Helper()
	got := pageAligned(t, len(want))
	check.Must(t, inRequests(got, 0, r.ReadBatch))
	if !bytes.Equal(got, want) {
		t.Fatalf("the %d bytes that were read are not the file's", len(got))
	}
}

func TestAColdFileIsReadRoundTheCache(t *testing.T) {
	for _, size := range []int{largeFile, largeFile + testBlock + 1, 3*largeFile - 1} {
		dir, data := dirWithDirectIO(t), alignedNoise(t, size)
		writeCold(t, dir+"/file", data)
		synctest.Test(t, func(t *testing.T) {
			wantRead(t, openInSource(t, dir), data)
			if cached := cachedOf(t, dir+"/file"); cached > maxUnit { // The reader is open, and so has dropped nothing.
				t.Errorf("%d of %d bytes are cached", cached, size)
			}
		})
	}
}

func TestACachedFileIsReadFromTheCache(t *testing.T) {
	for name, newDir := range map[string]func(*testing.T) string{"a disk": dirWithDirectIO, "an overlay": mountOverlay} {
		t.Run(name, func(t *testing.T) {
			dir, data := newDir(t), alignedNoise(t, 3*largeFile)
			check.Must(t, os.WriteFile(dir+"/file", data, 0o644))
			r := openInSource(t, dir).(*fileReader)
			wantRead(t, r, data)
			if r.direct.isOpen || r.cold != nil {
				t.Error("the file was opened for direct I/O, or is to be dropped from the cache")
			}
		})
	}
}

func TestAChangeDuringDirectReadsIsSeen(t *testing.T) {
	for name, change := range map[string]func(*os.File) error{
		"a write":      func(f *os.File) error { _, err := f.WriteAt([]byte{1}, 0); return err },
		"a truncation": func(f *os.File) error { return f.Truncate(testRequest + testBlock + 1) },
		"an append":    func(f *os.File) error { _, err := f.WriteAt([]byte{1}, 3*testRequest); return err },
	} {
		dir, data := dirWithDirectIO(t), alignedNoise(t, 2*testRequest-1)
		writeCold(t, dir+"/file", data)
		r := openInSource(t, dir)
		wantRead(t, r, data[:testRequest])
		file, err := os.OpenFile(dir+"/file", os.O_WRONLY, 0)
		check.Must(t, err)
		check.Must(t, errors.Join(change(file), file.Close()))
		if err := inRequests(data, testRequest, r.ReadBatch); !errors.Is(err, storage.ErrChanged) {
			t.Errorf("after %s, the read gives %v", name, err)
		}
	}
}

func TestRequestsKeepToAUnitThatIsLargerThanAPage(t *testing.T) {
	dir, data := dirWithDirectIO(t), alignedNoise(t, 4*maxUnit)
	fd, err := openAt(unix.AT_FDCWD, dir+"/file", unix.O_RDWR|unix.O_CREAT, 0o644)
	check.Must(t, err)
	defer closeQuietly(fd)
	d := &directFile{chooser: new(modeChooser)}
	defer d.close()
	d.open(fd, unix.O_RDWR)
	d.unit = maxUnit
	for _, c := range []struct{ start, end, stored int64 }{{0, 3*maxUnit + pageSize, 3 * maxUnit}, {pageSize, 2 * maxUnit, 0}, {0, maxUnit - pageSize, 0}} {
		if stored, err := d.write(fd, [][]byte{data[c.start:c.end]}, c.start); err != nil || stored != c.stored {
			t.Errorf("%+v: %d bytes were stored: %v", c, stored, err)
		}
	}
	got := pageAligned(t, 3*maxUnit)
	check.Must(t, d.read([][]byte{got[:maxUnit], got[maxUnit : maxUnit+pageSize]}, 0))
	if !bytes.Equal(got[:maxUnit+pageSize], data[:maxUnit+pageSize]) || !storage.IsZero(got[maxUnit+pageSize:]) {
		t.Error("the read has not filled exactly its parts")
	}
	if err := d.read([][]byte{got}, pageSize); !errors.Is(err, errNoDirectIO) || d.chooser.isRefused() {
		t.Errorf("a read within a unit gives %v", err)
	}
}

// refusingMount fails the direct requests of one kind. It counts those, and the bytes of all reads and writes that it serves.
type refusingMount struct {
	dir, backing    string
	refused, served atomic.Int64
}

func mountRefusing(t *testing.T, refused faultfs.Op, errno syscall.Errno) *refusingMount {
	m := &refusingMount{backing: t.TempDir()}
	m.dir = faultfs.Mount(t, m.backing, faultfs.Faults{
		BeforeDirect: func(op faultfs.Op) syscall.Errno {
			if op != refused {
				return 0
			}
			m.refused.Add(1)
			return errno
		},
		BeforeIO: func(_ faultfs.Op, path string, _ int64, length int) syscall.Errno {
			if length >= testBlock {
				m.served.Add(int64(length))
			}
			return 0
		},
	})
	return m
}

func (m *refusingMount) want(t *testing.T, refused, served int64) {
	t.Helper()
	if m.refused.Load() != refused || m.served.Load() != served {
		t.Errorf("%d requests were refused and %d bytes served, want %d and %d", m.refused.Load(), m.served.Load(), refused, served)
	}
}

func TestARefusalCostsOneRequest(t *testing.T) {
	const size = 3 * largeFile
	data := alignedNoise(t, size)
	for _, op := range []faultfs.Op{faultfs.OpOpen, faultfs.OpWrite} {
		m := mountRefusing(t, op, syscall.EINVAL)
		d := beginDest(t, m.dir)
		for _, name := range []string{"first", "second"} {
			storeInRequests(t, d, &job.Entry{Path: name, Size: size, Mode: 0o644}, data)
			wantContents(t, filepath.Join(m.backing, name), data)
		}
		m.want(t, 1, 2*size)
	}
	for _, op := range []faultfs.Op{faultfs.OpOpen, faultfs.OpRead} {
		m := mountRefusing(t, op, syscall.EINVAL)
		check.Must(t, os.WriteFile(m.backing+"/file", data, 0o644))
		wantRead(t, openInSource(t, m.dir), data)
		m.want(t, 1, size) // The mount's reads bypass the cache, as those of BeeGFS do, so reading ahead would show here.
	}
}

func TestAFailedDirectReadIsNoRefusal(t *testing.T) {
	m, data := mountRefusing(t, faultfs.OpRead, syscall.EIO), alignedNoise(t, largeFile)
	check.Must(t, os.WriteFile(m.backing+"/file", data, 0o644))
	if err := inRequests(data, 0, openInSource(t, m.dir).ReadBatch); err == nil || m.served.Load() > 0 {
		t.Errorf("the read gives %v", err)
	}
}

func TestAShortDirectWriteIsFinished(t *testing.T) {
	for _, taken := range []int{1, pageSize, pageSize + 1, testBlock + pageSize} {
		backing, data := t.TempDir(), alignedNoise(t, largeFile+1)
		var writes atomic.Int64
		dir := faultfs.Mount(t, backing, faultfs.Faults{ShortWrite: func(_ string, length int) int {
			if length >= testBlock && writes.Add(1) <= 2 {
				return min(taken, length)
			}
			return length
		}})
		storeInRequests(t, beginDest(t, dir), &job.Entry{Path: "file", Size: int64(len(data)), Mode: 0o644}, data)
		wantContents(t, backing+"/file", data)
	}
}

func TestDirectWritesThatFillTheDiskAreResumed(t *testing.T) {
	const size, room = minJournalled, 2 * testRequest
	backing, data := t.TempDir(), alignedNoise(t, size)
	var isFull atomic.Bool
	dir := faultfs.Mount(t, backing, faultfs.Faults{BeforeDirect: func(op faultfs.Op) syscall.Errno {
		if op == faultfs.OpWrite && isFull.Load() {
			return syscall.ENOSPC
		}
		return 0
	}})
	e := &job.Entry{Path: "file", Size: size, Mode: 0o644}
	synctest.Test(t, func(t *testing.T) {
		w, err := beginDest(t, dir).Create(t.Context(), e)
		check.Must(t, err)
		check.Must(t, inRequests(data[:room], 0, batchesTo(w)))
		isFull.Store(true)
		if err := inRequests(data, room, batchesTo(w)); !storage.IsNoRoom(err) {
			t.Errorf("the write gives %v", err)
		}
		w.KeepForResume()
	})
	isFull.Store(false)
	rerun := beginDest(t, dir)
	rerun.Optional().Resumer.FindLeftovers(t.Context(), ".")
	w, _ := rerun.Optional().Resumer.Resume(t.Context(), e)
	if synced := w.(storage.Resumed).Synced(t.Context()); !slices.Equal(synced, ranges.Whole(room)) {
		t.Fatalf("the journal vouches for %v", synced)
	}
	check.Must(t, inRequests(data, room, batchesTo(w)))
	publishStaged(t, rerun, w)
	wantContents(t, backing+"/file", data)
}

func TestAFileThatDoesNotFitMakesRoomForWholeRequests(t *testing.T) {
	d, data := beginDest(t, dirWithDirectIO(t)), alignedNoise(t, 4*testRequest)
	w, err := d.Create(t.Context(), &job.Entry{Path: "oversized", Size: 8 * testRequest})
	check.Must(t, err)
	defer w.Discard()
	check.Must(t, inRequests(data, 0, batchesTo(w)))
	oversized := w.(*stagedFile)
	d.tree.space.noteIfFull(oversized, unix.ENOSPC)
	storeInRequests(t, d, &job.Entry{Path: "file", Size: 3 * testRequest}, data[:3*testRequest])
	if left := oversized.progress.written(oversized.entry.Size).Len(); left > testRequest {
		t.Errorf("it has kept %d bytes", left)
	}
}

func TestAFileThatWasReadAheadReturnsToDirectIO(t *testing.T) {
	const size, trial = 24 * readStep, 3 * readStep
	dir, data := dirWithDirectIO(t), alignedNoise(t, size)
	writeCold(t, dir+"/file", data)
	synctest.Test(t, func(t *testing.T) {
		r, got := openInSource(t, dir).(*fileReader), pageAligned(t, size)
		r.direct.chooser.mode = cachedIO
		check.Must(t, inRequests(got[:trial], 0, r.ReadBatch))
		if ahead := cachedIn(t, r.fd, trial, size-trial); ahead < readStep {
			t.Errorf("%d bytes have been read ahead", ahead)
		}
		r.direct.chooser.mode = directIO
		check.Must(t, inRequests(got, trial, r.ReadBatch))
		if last := cachedIn(t, r.fd, size-readStep, readStep); last > maxUnit || !bytes.Equal(got, data) {
			t.Errorf("%d bytes at the end are cached, or else the data is wrong", last)
		}
	})
}

func TestAColdFileThatIsSampledIsNotReadAhead(t *testing.T) {
	const size = 8 * readStep
	dir := dirWithDirectIO(t)
	writeCold(t, dir+"/file", pageAligned(t, size))
	r := openInSource(t, dir).(*fileReader)
	for offset := int64(testRequest); offset < size/2; offset += readStep {
		_, err := r.ReadAt(make([]byte, testBlock), offset)
		check.Must(t, err)
	}
	if cached := cachedOf(t, dir+"/file"); cached > size/4 {
		t.Errorf("%d bytes are cached", cached)
	}
}
