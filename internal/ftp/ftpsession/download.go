package ftpsession

import (
	"bytes"
	"context"
	"hash/adler32"
	"io"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"haul/internal/access"
	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/pipeline"
)

const toTheEnd = math.MaxInt64

// parsePart reads "offset length path", where a length of -1 means all the rest.
func parsePart(arg string) (offset, length int64, name string, err error) {
	first, rest := keyword(arg)
	second, name := keyword(rest)
	offset, err = ftpwire.ParseCount(first)
	if err != nil || second == "-1" {
		return offset, toTheEnd, name, err
	}
	length, err = ftpwire.ParseCount(second)
	return offset, length, name, err
}

// partOf cuts a part short at the file's end, but refuses one that begins beyond it.
func partOf(file *storage.Download, offset, length int64) (ranges.Range, error) {
	if offset > file.Size {
		return ranges.Range{}, replyf(554, "The file has only %d bytes; fetch it from the start", file.Size)
	}
	return ranges.Range{Start: offset, End: offset + min(length, file.Size-offset)}, nil
}

func (t *transfers) retr(ctx context.Context, arg string) *reply {
	return t.download(ctx, arg, 0, toTheEnd)
}

func (t *transfers) eret(ctx context.Context, arg string) *reply {
	module, rest := keyword(arg)
	offset, length, name, err := parsePart(rest)
	if module != "P" || err != nil {
		return &reply{501, "Use ERET P offset length path"}
	}
	return t.download(ctx, name, offset, length)
}

// download sends a part of a file. The offsets of its blocks and restarts count from the part's start.
func (t *transfers) download(ctx context.Context, arg string, offset, length int64) *reply {
	return t.runFile(ctx, "download", arg, access.Read, func(p location) error {
		file, err := p.Download(ctx, p.inside)
		if err != nil {
			return err
		}
		defer file.Close()
		part, err := partOf(file, offset, length)
		if err != nil {
			return err
		} else if !t.restart.Within(part.Len()) {
			return replyf(554, "There are only %d bytes to restart in; fetch them from the start", part.Len())
		}
		wanted := t.restart.Complement(part.Len())
		opening := replyf(150, "Sending (%d bytes)", wanted.Len())
		if t.ascii { // The count would be wrong for text, and clients stop reading at it.
			opening.text = "Sending text"
		}
		return transientFailure(arg, t.run(ctx, opening, func(ctx context.Context, fail func(error)) error {
			return t.sendFile(ctx, fail, file, part.Start, wanted)
		}))
	})
}

// transientFailure gives an error in the middle of a transfer the code that lets a client try again. It passes nil on.
func transientFailure(name string, err error) error {
	if err == nil {
		return nil
	}
	return failure(451, name, err)
}

func (t *transfers) sendFile(ctx context.Context, fail func(error), file *storage.Download, base int64, wanted ranges.Set) error {
	links, err := t.data.connect(ctx)
	if err != nil {
		return err
	}
	requests := file.Requests
	if len(links) == 1 {
		requests = inOrder(requests)
	}
	unread := &ranges.Cutter{Block: pipeline.Payload, Request: int64(max(requests.Bytes, pipeline.Payload)), Uncut: wanted, Base: base}
	read := func(ring *pipeline.Ring) error {
		stage := pipeline.ReadStage{Ring: ring, Request: requests.Bytes, Fail: fail}
		return stage.Run(requests.InFlight, func() pipeline.Reader { return &fileReader{file: file, unread: unread} })
	}
	send := func(ring *pipeline.Ring, stop func(error)) error {
		stage := pipeline.SendStage[dataLane]{Ring: ring, Throttle: pipeline.Throttle{Shared: t.session.Throttle}}
		var lanes errgroup.Group
		for i, to := range links {
			lanes.Go(func() error {
				err := stage.Send(ctx, dataLane{t, to}, uint32(i+1))
				if err != nil {
					stop(err)
				}
				return err
			})
		}
		return lanes.Wait()
	}
	if err := t.runStages(ctx, fail, read, send); err != nil {
		return err
	}
	return t.endSending(links)
}

// fileReader is one worker of a download's read stage.
type fileReader struct {
	file   *storage.Download
	unread *ranges.Cutter
	blocks []ranges.Range
	parts  [][]byte
}

func (r *fileReader) Next(extend func() bool) error {
	r.blocks = r.unread.Cut(r.blocks[:0], extend)
	if len(r.blocks) == 0 {
		return io.EOF
	}
	return nil
}

func (r *fileReader) Fill(batch []*pipeline.Slot) error {
	r.parts = r.parts[:0]
	for i, s := range batch {
		s.Len, s.Tag = int(r.blocks[i].Len()), uint64(r.blocks[i].Start)
		r.parts = append(r.parts, s.Body()[:s.Len])
	}
	return r.file.ReadBatch(r.parts, r.unread.Base+r.blocks[0].Start)
}

// dataLane sends a download's blocks on one data connection.
type dataLane struct {
	transfers *transfers
	to        *link
}

func (l dataLane) Send(s *pipeline.Slot) error {
	defer s.Release()
	data := s.Body()[:s.Len]
	if l.transfers.data.blockMode {
		data = s.Framed(ftpwire.HeaderLen)
		ftpwire.Header{Count: int64(s.Len), Offset: int64(s.Tag)}.Put(data)
	} else if l.transfers.ascii {
		data = bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
	}
	if _, err := l.to.Write(data); err != nil {
		return connFailed(err)
	}
	l.transfers.moved.Add(int64(s.Len))
	return nil
}

// endSending ends the data on each link. In MODE E it tells each stripe how many of the links are its own.
func (t *transfers) endSending(links []*link) error {
	if !t.data.blockMode {
		return connFailed(links[0].CloseWrite())
	}
	byStripe := make([][]*link, len(t.data.targets))
	for _, l := range links {
		byStripe[l.stripe] = append(byStripe[l.stripe], l)
	}
	for _, l := range links {
		own := byStripe[l.stripe]
		if err := ftpwire.WriteEnd(l, slices.Index(own, l), len(own)); err != nil {
			return connFailed(err)
		}
	}
	return nil
}

func (t *transfers) cksm(ctx context.Context, arg string) *reply {
	algorithm, rest := keyword(arg)
	algorithm = strings.ReplaceAll(algorithm, "-", "")
	sum := storage.NewDigest(algorithm)
	if algorithm == "ADLER32" {
		sum = adler32.New()
	}
	offset, length, name, err := parsePart(rest)
	if err != nil {
		return &reply{501, "Use CKSM algorithm offset length path, with a length of -1 for all the rest"}
	} else if sum == nil {
		return &reply{504, "Use ADLER32, MD5, SHA1, SHA256 or SHA512"}
	}
	err = t.files.audited(ctx, "sum", name, access.Read, func(p location) error {
		file, err := p.Download(ctx, p.inside)
		if err != nil {
			return err
		}
		defer file.Close()
		part, err := partOf(file, offset, length)
		if err != nil {
			return err
		}
		return storage.Stream(ctx, file, part, func(data []byte, _ int64) error {
			_, err := sum.Write(data)
			return err
		})
	})
	return outcome(name, err, replyf(213, "%x", sum.Sum(nil)))
}
