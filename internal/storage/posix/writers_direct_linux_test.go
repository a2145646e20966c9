package posix

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// beginWrite starts to write data at the front of a file, and returns a function that waits for the end.
type beginWrite func(t *testing.T, fd int, data []byte) (wait func())

func beginWriteCall(t *testing.T, fd int, data []byte) func() {
	done := make(chan error, 1)
	go func() {
		_, err := unix.Pwrite(fd, data, 0)
		done <- err
	}()
	return func() { check.Must(t, <-done) }
}

func beginAsyncWrite(t *testing.T, fd int, data []byte) func() {
	var queue uintptr
	_, _, errno := unix.Syscall(unix.SYS_IO_SETUP, 1, uintptr(unsafe.Pointer(&queue)), 0)
	if errno != 0 {
		t.Skip("there is no AIO:", errno)
	}
	const write = 1
	// This is struct iocb on a little-endian processor.
	request := &[8]uint64{2: write | uint64(fd)<<32, 3: uint64(uintptr(unsafe.Pointer(&data[0]))), 4: uint64(len(data))}
	_, _, errno = unix.Syscall(unix.SYS_IO_SUBMIT, queue, 1, uintptr(unsafe.Pointer(&request)))
	if errno != 0 {
		t.Fatal(errno)
	}
	return func() { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, queue, 0, 0) }
}

func TestAReadWaitsForADirectWriteThatIsUnderWay(t *testing.T) {
	const size = 32 << 20
	for name, begin := range map[string]beginWrite{"a call": beginWriteCall, "asynchronous": beginAsyncWrite} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			file, err := os.OpenFile(filepath.Join(dir, "file"), os.O_RDWR|os.O_CREATE|unix.O_DIRECT, 0o600)
			if err != nil || fileSystemOf(int(file.Fd())).class != localStorage {
				t.Skip("there is no local disk with direct I/O:", err)
			}
			defer file.Close()
			data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
			check.Must(t, err)
			defer func() { check.Must(t, unix.Munmap(data)) }()
			_, err = file.Write(data)
			check.Must(t, err)
			copy(data, bytes.Repeat([]byte{1}, size))
			source := sourceIn(t, dir)
			old := source.Stat(t.Context(), "file")
			awaitTick(old.ChangeTime)

			defer begin(t, int(file.Fd()), data)()
			item := old
			for item.SameVersion(old) {
				item = source.Stat(t.Context(), "file")
			}
			// This reader does not first wait for the clock's tick, in which a fast disk would finish.
			reader := &fileReader{ctx: t.Context(), version: item, isSource: true}
			reader.fd, err = unix.Open(file.Name(), unix.O_RDONLY, 0)
			check.Must(t, err)
			defer reader.Close()
			got := make([]byte, 1)
			for offset := int64(size - 1); offset > 0; offset -= size / 8 {
				_, err = reader.ReadAt(got, offset)
				if !errors.Is(err, storage.ErrChanged) && (err != nil || got[0] != 1) {
					t.Fatalf("the read at %d gave the old version's byte under the new version's time, or failed: %v", offset, err)
				}
			}
		})
	}
}

func TestAnInterruptedWaitForAWriterFailsEachRead(t *testing.T) {
	dir := t.TempDir()
	writer, err := os.Create(filepath.Join(dir, "file"))
	check.Must(t, err)
	defer writer.Close()
	if fileSystemOf(int(writer.Fd())).class != localStorage {
		t.Skip("there is no local disk")
	}
	check.Must(t, writer.Truncate(1<<20)) // None of it is cached, as after a direct write.
	source := sourceIn(t, dir)
	ctx, interrupt := context.WithCancel(t.Context())
	reader, err := source.Open(ctx, source.Stat(ctx, "file"))
	check.Must(t, err)
	defer reader.Close()
	interrupt()
	_, errRead := reader.ReadAt(make([]byte, 1), 0)
	_, errHoles := reader.DataIn(ranges.Range{End: 1})
	errBatch := storage.ReadBatch(reader, [][]byte{make([]byte, 1)}, 0)
	for _, err := range []error{errRead, errHoles, errBatch} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("a read gave %v", err)
		}
	}
}
