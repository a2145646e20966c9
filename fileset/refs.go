package fileset

import (
	"encoding/binary"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/internal/spill"
)

// refStore holds the references of all roots of a walk, without repeats within a root. It spills to disk, so that
// memory does not grow with their number.
type refStore struct {
	// names has a record for each reference: its More and LastPiece, and then its candidate names, separated by NULs.
	names spill.Log
	// requirements maps a list and a name to the strictest requirements of all references to that file.
	requirements spill.Table
	lists        int
}

// refList is one root's part of the store. Only the newest list may be added to.
type refList struct {
	key   string
	next  int64
	count int
	// numbered counts the references that had no piece of their own.
	numbered int
}

func (s *refStore) close() {
	s.names.Close()
	s.requirements.Close()
}

func (s *refStore) begin() refList {
	s.lists++
	return refList{key: strconv.Itoa(s.lists) + "\x00", next: s.names.End()}
}

const (
	needBits, opaqueBit, incidentalBit = 0xff, 0x100, 0x200
	pieceShift                         = 16
)

func pack(ref *format.Ref) spill.Value {
	flags := uint64(int64(ref.Piece)<<pieceShift) | uint64(ref.Need)
	if ref.Opaque {
		flags |= opaqueBit
	}
	if ref.Incidental {
		flags |= incidentalBit
	}
	return spill.Value{flags, uint64(max(ref.Length, 0))}
}

func unpack(v spill.Value) format.Ref {
	return format.Ref{
		Piece: int(int64(v[0]) >> pieceShift), Need: format.Need(v[0] & needBits), Length: int64(v[1]),
		Opaque: v[0]&opaqueBit != 0, Incidental: v[0]&incidentalBit != 0,
	}
}

func (s *refStore) add(list *refList, ref format.Ref) error {
	auto := ref.Piece == format.Auto
	if auto {
		ref.Piece, ref.LastPiece = list.numbered, list.numbered+ref.More
	}
	ref.Piece = max(ref.Piece, Always)
	value, known, err := s.requirements.Add(list.key+ref.Name, pack(&ref))
	if err != nil {
		return err
	}
	if known {
		first := unpack(value)
		first.Need, first.Length, first.Opaque = min(first.Need, ref.Need), max(first.Length, ref.Length), first.Opaque && ref.Opaque
		first.Incidental = first.Incidental && ref.Incidental
		if pack(&first) == value {
			return nil
		}
		return s.requirements.Put(list.key+ref.Name, pack(&first))
	}
	list.count++
	if auto {
		list.numbered += 1 + ref.More
	}
	record := binary.AppendVarint(binary.AppendVarint(nil, int64(ref.More)), int64(ref.LastPiece))
	_, err = s.names.Append(append(record, strings.Join(ref.Candidates(), "\x00")...))
	return err
}

// has reports whether a name is in a list.
func (s *refStore) has(list *refList, name string) (bool, error) {
	_, known, err := s.requirements.Get(list.key + name)
	return known, err
}

// next takes up to limit references off the front of a list.
func (s *refStore) next(list *refList, limit int) (refs []format.Ref, err error) {
	for ; list.count > 0 && len(refs) < limit; list.count-- {
		var record []byte
		record, list.next, err = s.names.At(list.next)
		if err != nil {
			return nil, err
		}
		more, moreSize := binary.Varint(record)
		lastPiece, lastSize := binary.Varint(record[moreSize:])
		names := strings.Split(string(record[moreSize+lastSize:]), "\x00")
		value, _, err := s.requirements.Get(list.key + names[0])
		if err != nil {
			return nil, err
		}
		ref := unpack(value)
		ref.Name, ref.Fallbacks = names[0], names[1:]
		ref.More, ref.LastPiece = int(more), max(int(lastPiece), ref.Piece)
		refs = append(refs, ref)
	}
	return refs, nil
}
