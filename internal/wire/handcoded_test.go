package wire

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
)

func TestMain(m *testing.M) { check.Seeded(m) }

// fill gives every field a value, so that a field which is added later is tested too. Each is left at zero unless isSet says otherwise.
func fill(t *rapid.T, v reflect.Value, isSet *rapid.Generator[bool]) {
	switch {
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() && isSet.Draw(t, "is set") {
				fill(t, field, isSet)
			}
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem(), isSet)
	case v.Kind() == reflect.Slice:
		length := rapid.IntRange(0, 3).Draw(t, "length")
		v.Set(reflect.MakeSlice(v.Type(), length, length))
		for i := range length {
			fill(t, v.Index(i), isSet)
		}
	case v.Kind() == reflect.String:
		v.SetString(strings.Repeat("\xff", rapid.IntRange(1, 300).Draw(t, "length")))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(rapid.Int64().Draw(t, "number"))
	case v.CanUint():
		v.SetUint(rapid.Uint64().Draw(t, "number"))
	default:
		t.Fatalf("the test cannot fill a %v", v.Type())
	}
}

// handCoded makes the messages that are coded by hand.
var handCoded = rapid.Custom(func(t *rapid.T) *Message {
	isSet := rapid.SampledFrom([]*rapid.Generator[bool]{rapid.Bool(), rapid.Just(true)}).Draw(t, "fields")
	if rapid.Bool().Draw(t, "is an answer") {
		var a Answer
		for _, field := range []reflect.Value{reflect.ValueOf(&a.Skip), reflect.ValueOf(&a.Want), reflect.ValueOf(&a.Hash)} {
			fill(t, field.Elem(), isSet)
		}
		return &Message{Answer: &a}
	}
	var l List
	fill(t, reflect.ValueOf(&l).Elem(), isSet)
	for i := range l.Entries {
		l.Entries[i].Shared &= job.MaxPath - 1
	}
	return &Message{List: &l}
})

// agreesWithLibrary checks a frame that is decoded by hand, and reports whether it is one.
func agreesWithLibrary(t check.T, body []byte) bool {
	got := decodeByHand(body)
	if got == nil {
		return false
	}
	want := new(Message)
	if err := decoding.Unmarshal(body, want); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%x was decoded as %+v %+v, but by the library as %+v %+v, %v", body, got.List, got.Answer, want.List, want.Answer, err)
	}
	return true
}

func TestHandCodingMatchesTheLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			m := handCoded.Draw(t, "message")
			var got bytes.Buffer
			want := must(encoding.Marshal(m))
			if !appendByHand(&got, m) || !bytes.Equal(got.Bytes(), want) {
				t.Fatalf("got %x, want %x", got.Bytes(), want)
			}
			wantsNothing := m.Answer != nil && slices.ContainsFunc(m.Answer.Want, func(w Want) bool { return w.Ranges == nil })
			if !agreesWithLibrary(t, want) && !wantsNothing {
				t.Fatalf("%x was left to the library", want)
			}
			want[rapid.IntRange(0, len(want)-1).Draw(t, "place")] = rapid.Byte().Draw(t, "damage")
			agreesWithLibrary(t, want)
			agreesWithLibrary(t, want[:rapid.IntRange(0, len(want)).Draw(t, "cut")])
		}
	})
}

// Any answer must arrive whole, also one with a field that is not coded by hand.
func TestNoFieldOfAnAnswerIsDropped(t *testing.T) {
	for field := range reflect.TypeFor[Answer]().Fields() {
		m := &Message{Answer: new(Answer)}
		if value := reflect.ValueOf(m.Answer).Elem().FieldByIndex(field.Index); value.Kind() == reflect.Bool {
			value.SetBool(true)
		} else {
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		}
		if got, want := frame(t, m)[lengthSize:], must(encoding.Marshal(m)); !bytes.Equal(got, want) {
			t.Errorf("with %s: got %x, want %x", field.Name, got, want)
		}
	}
	both := &Message{List: &List{Final: true}, Ack: &Ack{Credit: 1}}
	if got, err := read(frame(t, both)); err != nil || !reflect.DeepEqual(got, both) {
		t.Errorf("a message with two fields came back as %+v, %v", got, err)
	}
}

// oddLists are frames that this haul does not write, and whether they are accepted. Each has one entry.
func oddLists() map[string]bool {
	const list = "a106 a101 81"
	nestedInExtra := func(levels int) string { return list + "a2 014161 0b a1 1863" + strings.Repeat("81", levels) + "00" }
	return map[string]bool{
		list + "a2 014161 1863 41ff":               true, // an unknown field
		list + "a1 016161":                         true, // a text string
		list + "a2 014161 07f4":                    true, // false
		list + "a2 014161 0bf6":                    true, // null
		list + "a2 014161 031b0000000000000001":    true, // a number that is longer than it need be
		list + "a2 014161 014162":                  true, // a field twice
		nestedInExtra(maxNesting - entryDepth - 1): true,
		nestedInExtra(maxNesting - entryDepth):     false,
		list + "a2 014161 02190100":                false, // a kind that overflows
		list + "a2 014161 031b8000000000000000":    false, // a size that overflows
		list + "a2 014161 058101":                  false, // half a time
		list + "a1 015f4161ff":                     false, // an indefinite length
		list + "a1 01c24161":                       false, // a tag
		list + "a1 014161 00":                      false, // a byte too many
		list + "a1 015a7fffffff":                   false, // a length beyond the frame
	}
}

func fromHex(text string) []byte { return must(hex.DecodeString(strings.ReplaceAll(text, " ", ""))) }

func TestOddListsAreJudgedByTheLibrary(t *testing.T) {
	for text, accepted := range oddLists() {
		body := fromHex(text)
		agreesWithLibrary(t, body)
		m, err := read(append([]byte{0, 0, 0, byte(len(body))}, body...))
		if accepted != (err == nil) || accepted && m.List.Entries[0].Path != "a" {
			t.Errorf("%s: got %+v, %v", text, m, err)
		}
	}
}

func TestAnAnswerHasTheLimitOfAnyArray(t *testing.T) {
	for _, count := range []int{maxArrayElements, maxArrayElements + 1} {
		_, err := read(frame(t, &Message{Answer: &Answer{Skip: make([]uint64, count)}}))
		if (err == nil) != (count == maxArrayElements) {
			t.Errorf("%d ids: %v", count, err)
		}
	}
}

func FuzzDecodeByHand(f *testing.F) {
	for seed := range 20 {
		f.Add(must(encoding.Marshal(handCoded.Example(seed))))
	}
	for text := range oddLists() {
		f.Add(fromHex(text))
	}
	f.Fuzz(func(t *testing.T, body []byte) { agreesWithLibrary(t, body) })
}

// BenchmarkFile has what one file costs in the list and in the answer, by hand and by the library.
func BenchmarkFile(b *testing.B) {
	const files = 512
	list, answer := new(List), new(Answer)
	for i := range files {
		e := job.Entry{Path: fmt.Sprintf("step007/rank%06d.dat", i), Size: 9000, Mode: 0o644, ModTime: job.Time{Sec: 1 << 30, Nsec: 1 << 29}}
		list.Entries = append(list.Entries, Listed{Entry: e})
		answer.Want = append(answer.Want, Want{File: uint64(100_000 + i), Ranges: ranges.Whole(e.Size)})
	}
	list.shorten()
	for name, m := range map[string]*Message{"entry": {List: list}, "want": {Answer: answer}} {
		var buf bytes.Buffer
		body := must(encoding.Marshal(m))
		run := func(work string, code func() bool) {
			b.Run(name+"/"+work, func(b *testing.B) {
				for b.Loop() {
					buf.Reset()
					if !code() {
						b.Fatal("the message was not coded")
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*files), "ns/file")
				b.ReportMetric(testing.AllocsPerRun(1, func() { buf.Reset(); code() })/files, "allocs/file")
			})
		}
		run("encode", func() bool { return appendByHand(&buf, m) })
		run("encode/library", func() bool { return encoding.MarshalToBuffer(m, &buf) == nil })
		run("decode", func() bool { return decodeByHand(body) != nil })
		run("decode/library", func() bool { return decoding.Unmarshal(body, new(Message)) == nil })
	}
}
