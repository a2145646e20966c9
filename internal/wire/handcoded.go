package wire

import (
	"bytes"
	"math"
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
	"haul/internal/ranges"
)

// Lists and answers have a part for each file, and reflection would be much of what a file costs. So they are coded by hand here.
// The cbor tags still define them: this code writes the same bytes as the library, and it refuses nothing. A frame that
// is not as this haul would write it is left to the library. The numbers below are those of the tags, and tests hold the two together.

const (
	listKey   = 6
	answerKey = 7
	// entryDepth is how many maps and arrays lie around a field of an entry in a List.
	entryDepth = 4
)

// fieldDecoding is for the fields of an entry that are structures.
var fieldDecoding = decodingWith(cbor.ExtraDecErrorNone, maxNesting-entryDepth)

// appendByHand appends a message, and reports whether it is one that is coded by hand.
// The comparisons take no time, since they do not follow pointers that are equal.
func appendByHand(buf *bytes.Buffer, m *Message) bool {
	w := itemWriter{buf: buf.AvailableBuffer()}
	switch {
	case m.List != nil && reflect.DeepEqual(m, &Message{List: m.List}):
		w.head(mapType, 1)
		w.unsigned(listKey)
		w.list(m.List)
	case m.Answer != nil && reflect.DeepEqual(m, &Message{Answer: m.Answer.wholeFiles()}):
		w.head(mapType, 1)
		w.unsigned(answerKey)
		w.answer(m.Answer)
	default:
		return false
	}
	buf.Write(w.buf)
	return true
}

// wholeFiles returns the fields of an answer that are coded by hand.
func (a *Answer) wholeFiles() *Answer { return &Answer{Skip: a.Skip, Want: a.Want, Hash: a.Hash} }

// decodeByHand returns nil for a frame that it leaves to the library.
func decodeByHand(body []byte) *Message {
	r := itemReader{rest: body}
	r.expect(mapType, 1)
	var m *Message
	switch r.unsigned(math.MaxUint64) {
	case listKey:
		m = &Message{List: r.list()}
	case answerKey:
		m = &Message{Answer: r.answer()}
	}
	if r.gaveUp || len(r.rest) > 0 {
		return nil
	}
	return m
}

func (w *itemWriter) list(l *List) {
	m := w.beginMap()
	if len(l.Entries) > 0 {
		m.key(1).head(arrayType, len(l.Entries))
	}
	for i := range l.Entries {
		w.entry(&l.Entries[i])
	}
	m.flag(2, l.Final)
	m.end()
}

func (r *itemReader) list() *List {
	l := new(List)
	for key := range r.keys {
		switch key {
		case 1:
			l.Entries = make([]Listed, r.length(arrayType, MaxListEntries))
			for i := range l.Entries {
				r.entry(&l.Entries[i])
			}
		case 2:
			l.Final = r.flag()
		default:
			r.giveUp()
		}
	}
	return l
}

// entry writes the fields in the order of their declaration, as the library does.
func (w *itemWriter) entry(e *Listed) {
	m := w.beginMap()
	m.key(1).text(e.Path)
	m.unsigned(2, uint64(e.Kind))
	m.signed(3, e.Size)
	m.unsigned(4, uint64(e.Mode))
	m.key(5).pair(e.ModTime.Sec, e.ModTime.Nsec)
	m.text(6, e.Target)
	m.flag(7, e.Linked)
	m.text(8, e.LinkTo)
	m.flag(9, e.Partial)
	m.text(10, e.Cause)
	writeStructure(&m, 11, e.Extra)
	m.flag(12, e.Root)
	m.flag(13, e.Incomplete)
	m.text(14, string(e.Digest))
	writeStructure(&m, 15, e.Set)
	m.flag(16, e.Sparse)
	m.unsigned(17, uint64(e.Leftover))
	m.unsigned(30, e.ChangeStamp)
	writeStructure(&m, 31, e.Part)
	m.flag(40, e.Waiting)
	m.unsigned(42, uint64(e.MissingMembers))
	m.flag(43, e.Growing)
	writeStructure(&m, 41, e.SourceVersion)
	m.unsigned(90, uint64(e.SpecialType))
	m.unsigned(91, uint64(e.Device))
	m.flag(131, e.Vanished)
	m.unsigned(130, uint64(e.Changes))
	m.unsigned(80, uint64(e.Earlier))
	m.flag(81, e.SharesEarlier)
	m.unsigned(82, e.NameCount)
	m.signed(20, int64(e.Shared))
	m.unsigned(21, e.Replaces)
	m.end()
}

func (r *itemReader) entry(e *Listed) {
	for key := range r.keys {
		switch key {
		case 1:
			e.Path = string(r.bytes())
		case 2:
			e.Kind = job.Kind(r.unsigned(math.MaxUint8))
		case 3:
			e.Size = r.signed()
		case 4:
			e.Mode = uint32(r.unsigned(math.MaxUint32))
		case 5:
			e.ModTime.Sec, e.ModTime.Nsec = r.pair()
		case 6:
			e.Target = string(r.bytes())
		case 7:
			e.Linked = r.flag()
		case 8:
			e.LinkTo = string(r.bytes())
		case 9:
			e.Partial = r.flag()
		case 10:
			e.Cause = string(r.bytes())
		case 11:
			readStructure(r, &e.Extra)
		case 12:
			e.Root = r.flag()
		case 13:
			e.Incomplete = r.flag()
		case 14:
			e.Digest = bytes.Clone(r.bytes())
		case 15:
			readStructure(r, &e.Set)
		case 16:
			e.Sparse = r.flag()
		case 17:
			e.Leftover = job.Leftover(r.unsigned(math.MaxUint8))
		case 20:
			e.Shared = int(r.unsigned(job.MaxPath))
		case 21:
			e.Replaces = r.unsigned(math.MaxUint64)
		case 30:
			e.ChangeStamp = r.unsigned(math.MaxUint64)
		case 31:
			readStructure(r, &e.Part)
		case 40:
			e.Waiting = r.flag()
		case 41:
			readStructure(r, &e.SourceVersion)
		case 42:
			e.MissingMembers = job.Missing(r.unsigned(math.MaxUint8))
		case 43:
			e.Growing = r.flag()
		case 80:
			e.Earlier = uint8(r.unsigned(math.MaxUint8))
		case 81:
			e.SharesEarlier = r.flag()
		case 82:
			e.NameCount = r.unsigned(math.MaxUint64)
		case 90:
			e.SpecialType = job.SpecialType(r.unsigned(math.MaxUint8))
		case 91:
			e.Device = job.DeviceNumber(r.unsigned(math.MaxUint64))
		case 130:
			e.Changes = job.Changes(r.unsigned(math.MaxUint16))
		case 131:
			e.Vanished = r.flag()
		default:
			r.giveUp()
		}
	}
}

// structure is a field of an entry that only some jobs have. The library codes it.
type structure interface {
	job.Extra | job.SetInfo | ranges.Range | job.SourceVersion
}

func writeStructure[T structure](m *mapWriter, key uint64, value *T) {
	if value != nil {
		w := m.key(key)
		w.buf = append(w.buf, must(encoding.Marshal(value))...)
	}
}

func readStructure[T structure](r *itemReader, into **T) {
	rest, err := fieldDecoding.UnmarshalFirst(r.rest, into)
	r.rest = rest
	if err != nil {
		r.giveUp()
	}
}

func (w *itemWriter) answer(a *Answer) {
	m := w.beginMap()
	m.ids(1, a.Skip)
	if len(a.Want) > 0 {
		m.key(2).head(arrayType, len(a.Want))
	}
	for _, want := range a.Want {
		w.want(want)
	}
	m.ids(3, a.Hash)
	m.end()
}

func (r *itemReader) answer() *Answer {
	a := new(Answer)
	for key := range r.keys {
		switch key {
		case 1:
			a.Skip = r.ids()
		case 2:
			a.Want = make([]Want, r.length(arrayType, maxArrayElements))
			for i := range a.Want {
				r.want(&a.Want[i])
			}
		case 3:
			a.Hash = r.ids()
		default:
			r.giveUp()
		}
	}
	return a
}

func (m *mapWriter) ids(key uint64, ids []uint64) {
	if len(ids) > 0 {
		m.key(key).head(arrayType, len(ids))
	}
	for _, id := range ids {
		m.items.unsigned(id)
	}
}

func (r *itemReader) ids() []uint64 {
	ids := make([]uint64, r.length(arrayType, maxArrayElements))
	for i := range ids {
		ids[i] = r.unsigned(math.MaxUint64)
	}
	return ids
}

func (w *itemWriter) want(want Want) {
	w.head(arrayType, 2)
	w.unsigned(want.File)
	if want.Ranges == nil {
		w.buf = append(w.buf, nullItem)
		return
	}
	w.head(arrayType, len(want.Ranges))
	for _, r := range want.Ranges {
		w.pair(r.Start, r.End)
	}
}

func (r *itemReader) want(want *Want) {
	r.expect(arrayType, 2)
	want.File = r.unsigned(math.MaxUint64)
	want.Ranges = make(ranges.Set, r.length(arrayType, maxArrayElements))
	for i := range want.Ranges {
		want.Ranges[i].Start, want.Ranges[i].End = r.pair()
	}
}
