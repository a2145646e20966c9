package fileops

import (
	"cmp"
	"context"
	"encoding/binary"
	"strings"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Count adds up the sizes of the files in each of a spec's operands. It reports the directories down to the request's Depth,
// each after those in it. A file with several names counts once, under the first that it meets.
func Count(ctx context.Context, scan storage.PathScanner, request job.FileRequest, spec *job.Spec, emit Emit) (job.FileTotals, error) {
	t := &tally{emit: emit}
	var counted spill.Table
	defer counted.Close()
	for _, given := range spec.Operands {
		c := &counter{tally: t, operand: given.Path, request: request, counted: &counted}
		err := c.run(ctx, scan)
		c.close()
		if err != nil {
			return t.finish(err)
		}
	}
	return t.finish(nil)
}

// counter counts one operand. A scan goes level by level, so the counter keeps the directories until it can report them depth first.
type counter struct {
	*tally
	operand string
	request job.FileRequest
	// counted has the files with several names that have been counted, in any operand.
	counted *spill.Table

	// top is the kind of the operand, and Unreadable until the scan has shown it.
	top job.Kind
	// dirs has the directories below the top that are to be reported, in the order of the scan.
	dirs spill.Log
	// own has, for the top and each of dirs, the size and the number of the files that lie in none of the dirs below it.
	own spill.Table
	// A record of siblings has the reference to the next directory with the same parent, and then its own path.
	// first has the reference to each directory's first child. A reference is one more than an offset, and 0 is none.
	siblings spill.Log
	first    spill.Table
}

func (c *counter) close() {
	c.dirs.Close()
	c.own.Close()
	c.siblings.Close()
	c.first.Close()
}

// shown is the path by which the user knows an entry.
func (c *counter) shown(path string) string {
	switch {
	case path == ".":
		return cmp.Or(c.operand, ".")
	case c.operand == "":
		return path
	}
	return strings.TrimSuffix(c.operand, "/") + "/" + path
}

func (c *counter) run(ctx context.Context, scan storage.PathScanner) error {
	c.top = job.Unreadable
	var visitErr error
	err := scan(ctx, c.operand, func(info *storage.Info) error {
		visitErr = c.visit(ctx, info)
		return visitErr
	})
	if isMissing(err) {
		err = missing(c.operand, c.request.Expanded)
	}
	switch {
	case visitErr != nil:
		return visitErr
	case err != nil || c.top == job.Unreadable:
		return c.fail(ctx, c.operand, err)
	}
	if err := c.linkSiblings(ctx); err != nil {
		return err
	}
	_, err = c.report(".")
	return err
}

func (c *counter) visit(ctx context.Context, info *storage.Info) error {
	if info.Kind == job.Unreadable {
		return c.fail(ctx, c.shown(info.Path), job.ParseDetail(info.Cause))
	}
	if info.Path == "." {
		c.top = info.Kind
	}
	if info.Kind == job.Dir {
		if info.Path != "." && c.reportedAs(info.Path) == info.Path {
			if _, err := c.dirs.Append([]byte(info.Path)); err != nil {
				return err
			}
		}
		return c.add(job.Dir, 0)
	}
	if info.Links > 1 {
		if _, again, err := c.counted.Add(info.Identity(), spill.Value{}); again || err != nil {
			return err
		}
	}
	var size int64
	if info.Kind == job.File {
		size = info.Size
	}
	parent, _ := job.Split(info.Path)
	dir := c.reportedAs(parent)
	sum, _, err := c.own.Get(dir)
	return cmp.Or(err, c.own.Put(dir, spill.Value{sum[0] + uint64(size), sum[1] + 1}), c.add(info.Kind, size))
}

// reportedAs cuts a directory's path down to the depth.
func (c *counter) reportedAs(dir string) string {
	if c.request.Depth == 0 {
		return "."
	}
	depth := 0
	for i := range len(dir) {
		if dir[i] != '/' {
			continue
		}
		depth++
		if depth == c.request.Depth {
			return dir[:i]
		}
	}
	return dir
}

const referenceSize = 8

func (c *counter) linkSiblings(ctx context.Context) error {
	return c.dirs.EachBackward(ctx, func(dir []byte) error {
		parent, _ := job.Split(string(dir))
		next, _, err := c.first.Get(parent)
		if err != nil {
			return err
		}
		offset, err := c.siblings.Append(append(binary.BigEndian.AppendUint64(nil, next[0]), dir...))
		return cmp.Or(err, c.first.Put(parent, spill.Value{uint64(offset) + 1}))
	})
}

// report emits the directories in one and then that itself, and returns its size and its number of files.
func (c *counter) report(dir string) (spill.Value, error) {
	sum, _, errOwn := c.own.Get(dir)
	first, _, err := c.first.Get(dir)
	if err := cmp.Or(errOwn, err); err != nil {
		return sum, err
	}
	for next := first[0]; next != 0; {
		record, _, err := c.siblings.At(int64(next - 1))
		if err != nil {
			return sum, err
		}
		next = binary.BigEndian.Uint64(record)
		below, err := c.report(string(record[referenceSize:]))
		if err != nil {
			return sum, err
		}
		sum = spill.Value{sum[0] + below[0], sum[1] + below[1]}
	}
	return sum, c.emit(job.FileEvent{Type: job.FileCounted, Path: c.shown(dir), Kind: c.top, Size: int64(sum[0]), Files: int64(sum[1])})
}
