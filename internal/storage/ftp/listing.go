package ftp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// batchSize is how many files are asked about in one round trip.
const batchSize = 128

// node is a name on the server. Its texts are bytes, since they need not be UTF-8.
type node struct {
	_    struct{} `cbor:",toarray"`
	Name []byte
	Kind job.Kind
	// Size and Mode may be ftpwire.Unknown.
	Size int64
	Mode int32
	Time job.Time
	// InexactTime says that the time is that of `ls -l`, or none at all.
	InexactTime bool
	// Target is a symlink's text or, if Resolved, the absolute path that it leads to.
	Target   []byte
	Resolved bool
	Unique   []byte
	// NoEntry marks a directory that cannot be entered. Globus lists that as empty.
	NoEntry bool
	// Twice marks a name that the listing has had before.
	Twice bool
	// Followed marks a symlink that the server shows as what it leads to.
	Followed bool
	// PendingTime, unless nil, is the time that a staged file is to get with its name.
	PendingTime *job.Time
	// Shadowed marks a name that the server takes for another in its directory.
	Shadowed bool
	// Variants are spellings that are not listed, and so must not be found. Only the nodes in readChecks have them.
	Variants [][]byte
	// Origin is the path in the job's source of which this file or directory is known to be a copy. It is empty otherwise.
	Origin []byte
}

func (n *node) name() string { return string(n.Name) }

func (n *node) marshal() []byte {
	record, _ := cbor.Marshal(n) // It holds nothing that can fail.
	return record
}

func unmarshalNode(record []byte) (*node, error) {
	n := new(node)
	return n, cbor.Unmarshal(record, n)
}

func timeOf(t time.Time) job.Time { return job.Time{Sec: t.Unix(), Nsec: int64(t.Nanosecond())} }

func nodeOf(f ftpwire.Facts, rough bool) *node {
	n := &node{Name: []byte(f.Name), Kind: job.Special, Mode: f.Mode, Target: []byte(f.Target), Unique: []byte(f.Unique), Followed: f.Followed}
	n.InexactTime = rough || f.Modify.IsZero()
	// A file of unknown age must never pass for one that has been copied.
	n.Time = timeOf(f.Modify)
	if f.Modify.IsZero() {
		n.Time = timeOf(time.Now())
	}
	switch {
	case f.Type == ftpwire.TypeSymlink || f.Target != "":
		n.Kind, n.Resolved = job.Symlink, f.Type != ftpwire.TypeSymlink
	case f.Type == ftpwire.TypeFile:
		n.Kind, n.Size = job.File, f.Size
	case f.Type == ftpwire.TypeDir || f.Type == ftpwire.TypeCurrent || f.Type == ftpwire.TypeParent: // Pure-FTPd calls its top a parent.
		n.Kind, n.NoEntry = job.Dir, f.Perm != "" && !strings.ContainsAny(f.Perm, "eE")
	}
	return n
}

// info describes the node under a job's path.
func (n *node) info(at string) *storage.Info {
	e := job.Entry{Path: at, Kind: n.Kind, Size: n.Size, Mode: uint32(n.Mode), ModTime: n.Time, Target: string(n.Target)}
	if n.Mode == ftpwire.Unknown && n.Kind == job.File {
		e.Mode = 0o644
	} else if n.Mode == ftpwire.Unknown {
		e.Mode = 0o755
	}
	return &storage.Info{Entry: e, Links: 1}
}

// listing holds the entries of one directory. It is read whole, so that its session is free again. It must be closed.
type listing struct {
	nodes spill.Log
	// seen maps a name to its size.
	seen       spill.Table
	lookalikes lookalikes
	// bareLinks says that it has symlinks without their texts.
	bareLinks bool
	// self is nil unless the listing has a line for the directory.
	self *node
	// flaw is the first line that cannot be trusted. It may have hidden a name.
	flaw error
	// dotless says that the server may have left out the names that begin with a dot.
	dotless bool
}

func (l *listing) close() {
	l.nodes.Close()
	l.seen.Close()
	l.lookalikes.close()
	l.self, l.flaw, l.dotless, l.bareLinks = nil, nil, false, false
}

// sizeOf returns ftpwire.Unknown for a name that is listed, but not as a file with a size.
func (l *listing) sizeOf(name string) (size int64, listed bool) {
	value, listed, _ := l.seen.Get(name) // A name that cannot be found is never relied on.
	return int64(value[0]), listed
}

func (l *listing) has(name string) bool {
	_, listed := l.sizeOf(name)
	return listed
}

// splitLines takes a bare LF for a part of a name if the lines end in CRLF, as they should.
func splitLines() bufio.SplitFunc {
	var end []byte
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if end == nil && bytes.Contains(data, []byte("\r\n")) {
			end = []byte("\r\n")
		} else if end == nil && (atEOF || len(data) >= maxLine) {
			end = []byte("\n")
		}
		if line, _, found := bytes.Cut(data, end); end != nil && found {
			return len(line) + len(end), line, nil
		} else if atEOF && len(data) > 0 {
			return 0, nil, connectionLost(io.ErrUnexpectedEOF)
		}
		return 0, nil, nil
	}
}

func (l *listing) read(from io.Reader, machine bool) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxLine)
	lines.Split(splitLines())
	for now := time.Now(); lines.Scan(); {
		var facts ftpwire.Facts
		var err error
		if line := lines.Text(); line == "" || !machine && totalLine.MatchString(line) {
			continue
		} else if machine {
			facts, err = ftpwire.ParseFacts(line)
		} else {
			facts, err = parseListLine(line, now)
		}
		if err != nil {
			l.flaw = cmp.Or(l.flaw, err)
		} else if err := l.add(facts, !machine); err != nil {
			return err
		}
	}
	return lines.Err()
}

func (l *listing) add(f ftpwire.Facts, rough bool) (err error) {
	n := nodeOf(f, rough)
	switch {
	case f.Type == ftpwire.TypeParent || f.Name == ".." && f.Type == ftpwire.TypeDir:
	case f.Type == ftpwire.TypeCurrent || f.Name == "." && f.Type == ftpwire.TypeDir:
		n.Kind, n.Target, l.self = job.Dir, nil, n
	case !job.ValidPath(f.Name) || f.Name == "." || strings.Contains(f.Name, "/"):
		l.flaw = cmp.Or(l.flaw, fmt.Errorf("%.100q is no name of a file in a directory", f.Name))
	case f.Type == "":
		l.flaw = cmp.Or(l.flaw, fmt.Errorf("%.100q has no type", f.Name))
	default:
		size := int64(ftpwire.Unknown)
		if n.Kind == job.File {
			size = n.Size
		}
		_, n.Twice, err = l.seen.Add(f.Name, spill.Value{uint64(size)})
		if err == nil {
			_, err = l.nodes.Append(n.marshal())
		}
		l.bareLinks = l.bareLinks || n.Kind == job.Symlink && f.Target == ""
		err = cmp.Or(err, l.lookalikes.add("", f.Name))
	}
	return err
}

var errDotless = &job.Error{Code: job.ErrFailed, Cause: "the server refuses LIST -a and may hide the names that begin with a dot, so nothing is deleted here",
	Remedy: "put --exclude '.*' ahead of any --include, to leave such names alone"}

var errTruncated = &job.Error{Code: job.ErrFailed, Cause: "the server lists only a part of this directory",
	Remedy: "have its limit raised (LimitRecursion in Pure-FTPd), or name the files with --files-from"}

// flawError is nil for a listing that is whole.
func (l *listing) flawError() error {
	if l.flaw == nil {
		return nil
	}
	if errors.Is(l.flaw, errTruncated) {
		return errTruncated
	}
	return &job.Error{Code: job.ErrFailed, Cause: "the server's listing of this directory cannot all be used: " + l.flaw.Error(),
		Remedy: "have the name put right on the server"}
}

// each visits the nodes in the order of the listing.
func (l *listing) each(visit func(*node) error) error {
	return l.nodes.Each(context.Background(), func(record []byte) error {
		n, err := unmarshalNode(record)
		if err != nil {
			return err
		}
		return visit(n)
	})
}

// batches is each for batchSize nodes at a time.
func (l *listing) batches(visit func([]*node) error) error {
	var batch []*node
	err := l.each(func(n *node) error {
		batch = append(batch, n)
		if len(batch) < batchSize {
			return nil
		}
		full := batch
		batch = nil
		return visit(full)
	})
	if err != nil || batch == nil {
		return err
	}
	return visit(batch)
}

// eachListed is listAs for a caller that needs only the nodes.
func (c *Client) eachListed(ctx context.Context, machine bool, dir, pattern string, visit func(*node)) error {
	l, err := c.listAs(ctx, machine, dir, pattern)
	if err != nil {
		return err
	}
	defer l.close()
	return l.each(func(n *node) error {
		visit(n)
		return nil
	})
}

// list reads a directory in the best form that the server has.
func (c *Client) list(ctx context.Context, dir, pattern string) (*listing, error) {
	return c.listAs(ctx, c.server.has("MLST"), dir, pattern)
}

// listAs reads a directory with MLSD, or else with LIST, which a pattern may narrow.
func (c *Client) listAs(ctx context.Context, machine bool, dir, pattern string) (*listing, error) {
	l := new(listing)
	err := c.checkName(dir)
	if err == nil {
		err = c.retryWithSession(ctx, func(s *session) error {
			l.close()
			var err error
			if machine {
				err = s.stream(ctx, nil, "MLSD "+dir, func(data *dataConn) error { return l.read(data, true) })
			} else {
				err = s.listPlainly(ctx, l, dir, pattern)
			}
			if err == nil && s.lastReply.truncates() {
				l.flaw = errTruncated
			}
			return err
		})
	}
	if err != nil {
		l.close()
		return nil, c.userError(dir, "list the directory", err)
	}
	return l, nil
}

// listPlainly enters the directory, since LIST takes its argument for a pattern. It needs -a for names that begin with a dot.
func (s *session) listPlainly(ctx context.Context, l *listing, dir, pattern string) error {
	command, flags := strings.TrimSuffix("LIST -a "+pattern, " "), !s.server.noListFlags.Load()
	if !flags {
		command = "LIST"
	}
	read := func(data *dataConn) error { return l.read(data, false) }
	err := s.stream(ctx, []string{"CWD " + dir}, command, read)
	_, noEntry := errors.AsType[preludeError](err)
	if refusal, refused := errors.AsType[reply](err); refused && !noEntry && flags && pattern == "" {
		l.close()
		err, flags = s.stream(ctx, nil, "LIST", read), false
		if err == nil {
			s.server.noListFlags.Store(refusal.code >= 500) // Any other refusal may be temporary.
			s.noticeOnce("hidden", "the server refuses LIST -a, so it may hide the names that begin with a dot")
		}
	}
	l.dotless = !flags
	return err
}

// linkTexts returns the texts of a directory's symlinks, which Pure-FTPd and ProFTPD give only in LIST. It may lack any.
func (c *Client) linkTexts(ctx context.Context, dir string) map[string][]byte {
	texts := make(map[string][]byte)
	_ = c.eachListed(ctx, false, dir, "", func(n *node) { // A link without its text is reported.
		if n.Kind == job.Symlink {
			texts[n.name()] = n.Target
		}
	})
	return texts
}

// completeFacts asks for the sizes and the exact times that a listing lacks, in one batch.
func (c *Client) completeFacts(ctx context.Context, dir string, batch []*node) error {
	var commands []string
	var asked []*node
	for _, n := range batch {
		if file := path.Join(dir, n.name()); n.Kind == job.File && c.checkName(file) == nil {
			if n.Size == ftpwire.Unknown {
				commands, asked = append(commands, "SIZE "+file), append(asked, n)
			}
			if n.InexactTime {
				commands, asked = append(commands, "MDTM "+file), append(asked, n)
			}
		}
	}
	replies, err := c.exchange(ctx, commands...)
	if err != nil {
		return c.userError(dir, "list the directory", err)
	}
	for i, r := range replies {
		if strings.HasPrefix(commands[i], "SIZE") {
			asked[i].takeSize(r)
			continue
		}
		asked[i].takeTime(r)
		if r.code == 500 || r.code == 502 {
			c.noticeOnce("times", "the server tells no exact times, so a rerun sends again the files that were less than a day old")
		}
	}
	return nil
}

func (n *node) takeSize(r reply) {
	if size, err := ftpwire.ParseCount(r.value()); err == nil {
		n.Size = size
	}
}

func (n *node) takeTime(r reply) {
	if t, err := ftpwire.ParseTime(r.value()); err == nil {
		n.Time, n.InexactTime = timeOf(t), false
	}
}
