package posix

import (
	"errors"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// ReadBatch reads what is not cached of a large file by direct I/O, unless the cache has proved faster.
func (r *fileReader) ReadBatch(parts [][]byte, offset int64) error {
	if r.staged {
		return storage.EachPart(parts, offset, r.ReadAt)
	}
	var first int64
	if len(parts) > 0 {
		first = int64(len(parts[0]))
	}
	if err := r.exposeWrites(first); err != nil {
		return err
	}
	return r.checkVersion(r.fillBatch(parts, offset), r.current.stat)
}

func (r *fileReader) fillBatch(parts [][]byte, offset int64) error {
	length := lengthOf(parts)
	if !r.suitsDirectIO(parts, offset) {
		return r.fillFromCache(parts, offset)
	}
	chooser := r.direct.chooser
	mode := chooser.begin()
	defer func() {
		trialEnded := chooser.end(mode, length)
		if trialEnded {
			chooser.judgeTrial()
		}
	}()
	if mode == cachedIO {
		return r.fillFromCache(parts, offset)
	}
	if r.cold != nil && !r.mustFetch(offset, length) { // This uses up what has been read ahead, and asks for no more.
		return r.fillEach(parts, offset)
	}
	err := r.direct.read(parts, offset)
	if errors.Is(err, errNoDirectIO) {
		return r.fillFromCache(parts, offset)
	}
	if err != nil {
		return err
	}
	return r.checkLateWriter(offset, length)
}

// suitsDirectIO reports whether a request could go round the cache, and has to come from storage in either mode.
// That holds for all of a cold file, even if it has been read ahead.
func (r *fileReader) suitsDirectIO(parts [][]byte, offset int64) bool {
	if r.direct.chooser == nil || r.writer != noHiddenWriter || r.snapshot != nil || !isAligned(parts, offset) {
		return false
	}
	return (r.cold != nil || r.mustFetch(offset, lengthOf(parts))) && r.direct.open(r.fd, unix.O_RDONLY)
}

// mustFetch reports whether most of a range is missing from the cache. Where the kernel does not tell, the file's sample decides.
func (r *fileReader) mustFetch(offset, length int64) bool {
	cached, known := cachedBytes(r.fd, r.maps, offset, length)
	if !known {
		return r.cold != nil
	}
	return cached < length/2
}

func (r *fileReader) fillFromCache(parts [][]byte, offset int64) error {
	r.cold.reading(offset, lengthOf(parts))
	return r.fillEach(parts, offset)
}

func (r *fileReader) fillEach(parts [][]byte, offset int64) error {
	return storage.EachPart(parts, offset, func(part []byte, at int64) (int, error) { return len(part), r.fill(part, at) })
}
