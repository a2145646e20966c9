package overlap

import (
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
	"haul/internal/spill"
)

// Suspect is a file of the source, and a name at the destination to which the job would write something else.
// The two have the same last element, so the job harms its source if their directories are one.
type Suspect struct {
	// Source and Dest are whole paths, each at its own end.
	Source, Dest string
	// Linked says that Source is only what a symlink of the job leads to.
	Linked bool
	// SameVersion says that size and time do not tell Source from what the job writes to Dest.
	SameVersion bool
}

// Suspects finds, from the names in a job alone, the few places where it could overwrite its own source.
//
// If one end shows the directory "in" of the other, then the job writes its "f" over its "in/f", or the reverse. So only a path
// that ends with another path of the job can do harm, and one such pair stands for all in the same two directories.
// Its methods, except All and Close, may be called at the same time.
type Suspects struct {
	// Dest is the path of the destination directory.
	Dest string
	// Checksum says that the job may replace a file by one of the same size and time.
	Checksum bool
	// OperandsApart says that no operand overlaps its own copy, though it may overlap that of another.
	OperandsApart bool

	mu sync.Mutex
	// files has a sourceFile for each path, and offsets says where.
	files   spill.Log
	offsets spill.Table
	pairs   map[pairKey][2]sourceFile
	links   []Suspect
	// followed has, for the path of each symlink that the job follows, where that leads at the source.
	followed map[string]string
}

// Part is a directory of the source, and the path that the job gives it.
type Part struct{ Dir, Path string }

// sourceFile is a file or a symlink of the job. Its paths are bytes, as they need not be UTF-8.
type sourceFile struct {
	_ struct{} `cbor:",toarray"`
	// Path is the job's. Source and Part are whole paths at the source.
	Path, Source, Part, Target []byte
	Size, ModTime              int64
	// Linked says that Source is spelt as a symlink has it, so that it need not end with Path.
	Linked bool
}

func (f *sourceFile) sameVersion(other *sourceFile) bool {
	return slices.Equal(f.Target, other.Target) && (len(f.Target) > 0 || f.Size == other.Size && f.ModTime == other.ModTime)
}

// pairKey names two directories of the source that have a path in common.
type pairKey [2]string

// Add takes in an entry whose path is relative to a part.
func (s *Suspects) Add(part Part, e job.Entry) error {
	if e.Kind != job.File && e.Kind != job.Symlink {
		return nil
	}
	at, source := job.Join(part.Path, e.Path), part.Dir+"/"+e.Path
	s.AddLink(source, s.Dest+"/"+at, e.Target)
	file := sourceFile{Path: []byte(at), Source: []byte(source), Part: []byte(part.Dir), Target: []byte(e.Target), Size: e.Size, ModTime: e.ModTime.Std().UnixNano()}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.pair(&file, at, e.Path); err != nil { // Two operands may have one name.
		return err
	}
	record, err := cbor.Marshal(file)
	if err != nil {
		return err
	}
	offset, err := s.files.Append(record)
	if err != nil {
		return err
	}
	return s.offsets.Put(at, spill.Value{uint64(offset)})
}

// AddLink takes in a symlink that the job makes at dest, where it could replace its own target.
func (s *Suspects) AddLink(source, dest, target string) {
	if target == "" || path.Base(target) != path.Base(dest) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.links = append(s.links, Suspect{Source: resolve(source, target), Dest: dest, Linked: true})
}

// AddFollowed takes in a symlink in place of which the job copies what it leads to.
func (s *Suspects) AddFollowed(part Part, link job.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.followed == nil {
		s.followed = make(map[string]string)
	}
	s.followed[job.Join(part.Path, link.Path)] = resolve(part.Dir+"/"+link.Path, link.Target)
}

func resolve(link, target string) string {
	if path.IsAbs(target) {
		return target
	}
	dir, _ := path.Split(link)
	return dir + target
}

// pair notes a file together with another at a path of the job, if there is one. Both sources end with tail.
func (s *Suspects) pair(file *sourceFile, at, tail string) error {
	offset, found, err := s.offsets.Get(at)
	if !found || err != nil {
		return err
	}
	record, _, err := s.files.At(int64(offset[0]))
	if err != nil {
		return err
	}
	var other sourceFile
	if err := cbor.Unmarshal(record, &other); err != nil {
		return err
	}
	harmless := slices.Equal(file.Source, other.Source) || !s.Checksum && file.sameVersion(&other)
	if harmless || s.OperandsApart && !file.Linked && slices.Equal(file.Part, other.Part) {
		return nil
	}
	if s.pairs == nil {
		s.pairs = make(map[pairKey][2]sourceFile)
	}
	key := pairKey{strings.TrimSuffix(string(file.Source), tail), strings.TrimSuffix(string(other.Source), tail)}
	// The oldest files are the least likely to change while they are compared.
	known, found := s.pairs[key]
	if !found || max(file.ModTime, other.ModTime) < max(known[0].ModTime, known[1].ModTime) {
		s.pairs[key] = [2]sourceFile{*file, other}
	}
	return nil
}

// pairWithTails pairs a file with each whose path is the end of its own, below the job's top or below its operand.
func (s *Suspects) pairWithTails(file *sourceFile) error {
	whole := string(file.Path)
	top, tail, more := strings.Cut(whole, "/")
	for ; more; _, tail, more = strings.Cut(tail, "/") {
		for _, at := range []string{tail, top + "/" + tail} {
			if at == whole {
				continue
			}
			if err := s.pair(file, at, tail); err != nil {
				return err
			}
		}
	}
	return nil
}

// pairThroughLink pairs a file that is reached through a symlink with each whose path is the end of where it really lies.
func (s *Suspects) pairThroughLink(file sourceFile) error {
	whole := string(file.Path)
	link := whole
	for link != "." && s.followed[link] == "" {
		link, _ = job.Split(link)
	}
	if link == "." {
		return nil
	}
	tail := s.followed[link] + whole[len(link):]
	file.Source, file.Linked = []byte(tail), true
	for more := true; more; _, tail, more = strings.Cut(tail, "/") {
		if tail == whole {
			continue
		}
		if err := s.pair(&file, tail, tail); err != nil {
			return err
		}
	}
	return nil
}

// All returns the suspects, once all entries have been added.
func (s *Suspects) All() ([]Suspect, error) {
	for next := int64(0); next < s.files.End(); {
		record, after, err := s.files.At(next)
		if err != nil {
			return nil, err
		}
		var file sourceFile
		if err := cbor.Unmarshal(record, &file); err != nil {
			return nil, err
		}
		if err := errors.Join(s.pairWithTails(&file), s.pairThroughLink(file)); err != nil {
			return nil, err
		}
		next = after
	}
	all := s.links
	for _, pair := range s.pairs {
		same := pair[0].sameVersion(&pair[1])
		for i, file := range pair {
			if other := pair[1-i]; !other.Linked {
				all = append(all, Suspect{Source: string(file.Source), Dest: s.Dest + "/" + string(other.Path), Linked: file.Linked, SameVersion: same})
			}
		}
	}
	return all, nil
}

// Close frees what has moved to disk.
func (s *Suspects) Close() {
	s.files.Close()
	s.offsets.Close()
}
