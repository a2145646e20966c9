package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/ranges"
)

func samples() []*Message {
	return []*Message{
		{Hello: &Hello{Version: 1, TokenSecret: []byte("secret"), Session: SessionID{1}, Transports: []string{"tcp"}, RTT: time.Second}},
		{Request: &Request{Push: true, Spec: job.Spec{ID: 7, Operands: []job.Operand{{Path: "a/\xff", Name: "\xff"}}, MaxDelete: new(int64)}}},
		{List: &List{Final: true, Entries: []Listed{
			{Entry: job.Entry{Path: "run", Kind: job.Dir, Mode: 0o755, ModTime: job.Time{Sec: -5, Nsec: 1}}},
			{Entry: job.Entry{Path: "run/a\n", Size: 1 << 40, Extra: &job.Extra{Attrs: []job.Attr{{Name: "user.a", Value: []byte{0}}}}}},
			{Entry: job.Entry{Path: "run/a", LinkTo: "run/a\n"}, Replaces: 2},
		}}},
		{Answer: &Answer{Skip: []uint64{1}, Want: []Want{{File: 2, Ranges: ranges.Whole(9)}}}},
		{Sums: []Sum{{File: 3, Hash: [32]byte{9}}}},
		{Ack: &Ack{Blocks: []uint64{1, 2}, Credit: 10, LostLanes: []uint32{4}}},
		{Abort: &job.Error{Code: job.ErrRefused, Cause: "no"}},
	}
}

func frame(t testing.TB, m *Message) []byte {
	var buf bytes.Buffer
	if err := AppendFrame(&buf, m); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func read(data []byte) (*Message, error) { return NewReader(bytes.NewReader(data)).Read(MaxFrame) }

func TestMessagesSurviveTheWire(t *testing.T) {
	for i, m := range samples() {
		data := frame(t, m)
		if got, err := read(data); err != nil || !reflect.DeepEqual(got, samples()[i]) {
			t.Errorf("message %d came back as %+v, %v", i, got, err)
		}
		if _, err := read(data[:len(data)-1]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("message %d, truncated: %v", i, err)
		}
	}
}

// The protocol page shows this frame.
func TestTheEncodingIsAsDocumented(t *testing.T) {
	got := frame(t, &Message{List: &List{Final: true, Entries: []Listed{
		{Entry: job.Entry{Path: "a", Kind: job.Dir, Mode: 0o755, ModTime: job.Time{Sec: 1, Nsec: 2}}},
		{Entry: job.Entry{Path: "a/b", Size: 5, Mode: 0o644, ModTime: job.Time{Sec: 1, Nsec: 2}}},
	}}})
	const want = "00000026 a106 a2 0182 a4 014161 0201 041901ed 05820102 a5 01422f62 0305 041901a4 05820102 1401 02f5"
	if hex.EncodeToString(got) != strings.ReplaceAll(want, " ", "") {
		t.Errorf("got %x", got)
	}
}

func TestUnknownKindsAndFieldsAreIgnored(t *testing.T) {
	data, _ := hex.DecodeString("0000000c" + "a2" + "186300" + "09a2" + "0205" + "1863" + "41ff")
	if got, err := read(data); err != nil || !reflect.DeepEqual(got, &Message{Ack: &Ack{Credit: 5}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestLimitsAreRefused(t *testing.T) {
	list := func(entries ...job.Entry) []byte {
		l := new(List)
		for _, e := range entries {
			l.Entries = append(l.Entries, Listed{Entry: e})
		}
		return frame(t, &Message{List: l})
	}
	for name, data := range map[string][]byte{
		"oversized frame":     binary.BigEndian.AppendUint32(nil, MaxFrame+1),
		"not CBOR":            {0, 0, 0, 1, 0xff},
		"too many entries":    list(slices.Repeat([]job.Entry{{Path: "a"}}, MaxListEntries+1)...),
		"paths that multiply": list(slices.Repeat([]job.Entry{{Path: strings.Repeat("a", job.MaxPath)}}, 100)...),
		"dot dot":             list(job.Entry{Path: "a/../../b"}),
		"absolute":            list(job.Entry{Path: "/etc/passwd"}),
		"link from outside":   list(job.Entry{Path: "a", LinkTo: "../b"}),
		"negative size":       list(job.Entry{Path: "a", Size: -1}),
		"file type in mode":   list(job.Entry{Path: "a", Mode: 0o100644}),
		"special nanoseconds": list(job.Entry{Path: "a", ModTime: job.Time{Nsec: 1<<30 - 1}}),
	} {
		_, err := read(data)
		if _, ok := errors.AsType[*job.Error](err); !ok {
			t.Errorf("%s: %v", name, err)
		}
	}
	huge := &Message{Request: &Request{Spec: job.Spec{Dest: strings.Repeat("a", MaxFrame)}}}
	if err := AppendFrame(new(bytes.Buffer), huge); !errors.Is(err, job.ErrUsage) {
		t.Errorf("sending too much: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	for _, m := range samples() {
		f.Add(frame(f, m)[lengthSize:])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := read(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
		if err != nil {
			return
		}
		if m.List != nil {
			for _, e := range m.List.Entries {
				if !job.ValidPath(e.Path) {
					t.Fatalf("accepted %q", e.Path)
				}
			}
		}
		first := frame(t, m)
		again, err := read(first)
		if err != nil || !bytes.Equal(frame(t, again), first) {
			t.Fatalf("%x does not read back: %v", first, err)
		}
	})
}
