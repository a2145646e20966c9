package posix

import (
	"io"
	"os"
	"syscall"
	"testing"
	"testing/synctest"

	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/ranges"
	"haul/internal/storage"
)

func beginUpload(t *testing.T, dir string, spec storage.UploadSpec) storage.Upload {
	export, err := OpenExport(dir)
	check.Must(t, err)
	t.Cleanup(export.Close)
	u, err := export.Upload(t.Context(), "file", spec)
	check.Must(t, err)
	return u
}

func finishUpload(t *testing.T, u storage.Upload, data []byte) {
	check.Must(t, inRequests(data, int(u.Offset()), u.WriteBatch))
	check.Must(t, u.Publish(func() error { return nil }))
	u.Close(nil)
}

func TestAnUploadIsWrittenRoundTheCache(t *testing.T) {
	dir, data := dirWithDirectIO(t), alignedNoise(t, 3*largeFile+1)
	synctest.Test(t, func(t *testing.T) { finishUpload(t, beginUpload(t, dir, storage.UploadSpec{Stream: true}), data) })
	if cached := cachedOf(t, dir+"/file"); cached > maxUnit {
		t.Errorf("%d bytes are cached", cached)
	}
	wantContents(t, dir+"/file", data)
}

func TestAnUploadInPlaceUsesTheCache(t *testing.T) {
	m, data := mountRefusing(t, faultfs.OpWrite, syscall.EIO), alignedNoise(t, 2*largeFile)
	for _, kind := range []storage.UploadKind{storage.UploadAppend, storage.UploadPatch, storage.UploadRestart} {
		check.Must(t, os.WriteFile(m.backing+"/file", data[:largeFile], 0o644))
		finishUpload(t, beginUpload(t, m.dir, storage.UploadSpec{Kind: kind, Have: ranges.Whole(largeFile), Stream: true}), data)
		wantContents(t, m.backing+"/file", data)
	}
}

func TestACutUploadGivesUpWhatItHasReserved(t *testing.T) {
	dir, data := dirWithDirectIO(t), alignedNoise(t, largeFile)
	u := beginUpload(t, dir, storage.UploadSpec{Stream: true, Size: minReserved})
	if space := spaceOf(t, dir+"/"+u.(*upload).staged); space < minReserved {
		t.Errorf("%d bytes are reserved", space)
	}
	check.Must(t, inRequests(data, 0, u.WriteBatch))
	u.Close(io.ErrUnexpectedEOF)
	wantContents(t, dir+"/file", data)
	if space := spaceOf(t, dir+"/file"); space >= 2*largeFile {
		t.Errorf("the part takes %d bytes", space)
	}
}

func TestAnUploadThatHasBeenTakenOverLeavesTheFileAlone(t *testing.T) {
	dir, data := dirWithDirectIO(t), alignedNoise(t, minReserved)
	spec := storage.UploadSpec{Size: minReserved}
	first := beginUpload(t, dir, spec)
	check.Must(t, inRequests(data[:largeFile], 0, first.WriteBatch))
	kept, err := first.Checkpoint()
	check.Must(t, err)
	spec.Kind, spec.Have = storage.UploadRestart, kept
	second := beginUpload(t, dir, spec)
	staged := dir + "/" + second.(*upload).staged
	check.Must(t, allocateAhead(second.(*upload).fd, minReserved)) // It would go with any truncation.
	first.Close(io.ErrUnexpectedEOF)
	if space := spaceOf(t, staged); space < minReserved {
		t.Error("the first upload has truncated the second one's file")
	}
	finishUpload(t, second, data)
	wantContents(t, dir+"/file", data)
}
