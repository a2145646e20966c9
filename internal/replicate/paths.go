package replicate

import (
	"bufio"
	"context"
	"io"
	"os"
	"sync"
)

// pathList is a list on disk that one job adds to while others read it. The zero value is
// ready. The list only saves traffic, so a failure to write it is ignored.
type pathList struct {
	mu   sync.Mutex
	file *os.File
	out  *bufio.Writer
	size int64
	// grown, unless nil, is closed at the next Add or End.
	grown chan struct{}
	ended bool
}

// Add appends a path, ended by a NUL.
func (p *pathList) Add(path string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.file == nil {
		file, err := os.CreateTemp("", "haul-paths-")
		if err != nil {
			return
		}
		_ = os.Remove(file.Name())
		p.file, p.out = file, bufio.NewWriter(file)
	}
	n, _ := p.out.WriteString(path + "\x00") // After a failure Flush fails too, so nothing is read.
	p.size += int64(n)
	p.wake()
}

// End says that no more will be added.
func (p *pathList) End() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	p.wake()
}

func (p *pathList) wake() {
	if p.grown != nil {
		close(p.grown)
		p.grown = nil
	}
}

// From returns what the list holds beyond an offset.
func (p *pathList) From(offset int64) *io.SectionReader {
	p.mu.Lock()
	defer p.mu.Unlock()
	flushed := p.file != nil && p.out.Flush() == nil
	if !flushed {
		return io.NewSectionReader(p.file, 0, 0)
	}
	return io.NewSectionReader(p.file, offset, p.size-offset)
}

// Await reports whether the list has grown beyond an offset, and has not ended.
func (p *pathList) Await(ctx context.Context, offset int64) bool {
	for ctx.Err() == nil {
		p.mu.Lock()
		if p.grown == nil {
			p.grown = make(chan struct{})
		}
		grown, ended, more := p.grown, p.ended, p.size > offset && p.out.Flush() == nil
		p.mu.Unlock()
		if ended || more {
			return !ended
		}
		select {
		case <-grown:
		case <-ctx.Done():
		}
	}
	return false
}

// Close frees the list. Its readers must be done.
func (p *pathList) Close() {
	if p.file != nil {
		p.file.Close()
	}
}
