package sshlaunch

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func TestFramesSurviveChatter(t *testing.T) {
	// Chatter may hold any part of the marker but its end.
	noise := rapid.SliceOfN(rapid.SampledFrom([]byte(marker[:len(marker)-1]+"\n")), 0, 40)
	rapid.Check(t, func(t *rapid.T) {
		var sent []frame
		var line, chatter []byte
		for range rapid.IntRange(0, 5).Draw(t, "frames") {
			before := noise.Draw(t, "chatter")
			payload := bytes.Repeat([]byte(marker), maxPayload)[:rapid.IntRange(0, maxPayload).Draw(t, "size")]
			f := frame{frameKind(rapid.Byte().Draw(t, "kind")), rapid.Uint32().Draw(t, "stream"), payload}
			sent, chatter, line = append(sent, f), append(chatter, before...), f.appendTo(append(line, before...))
		}
		var skipped bytes.Buffer
		frames := newFrameReader(iotest.HalfReader(bytes.NewReader(line)), &skipped)
		for _, want := range sent {
			if got, err := frames.next(); err != nil || got.kind != want.kind || got.stream != want.stream || !bytes.Equal(got.payload, want.payload) {
				t.Fatalf("got %v, %v; want %v", got, err, want)
			}
		}
		if _, err := frames.next(); !errors.Is(err, io.EOF) || !bytes.Equal(skipped.Bytes(), chatter) {
			t.Fatalf("it ended with %v, and skipped %q of %q", err, skipped.Bytes(), chatter)
		}
	})
}

func TestAChangedFrameIsNeverDelivered(t *testing.T) {
	whole := frame{dataFrame, 1, []byte("some\ndata")}.appendTo(nil)
	for bit := range 8 * len(whole) {
		changed := bytes.Clone(whole)
		changed[bit/8] ^= 1 << (bit % 8)
		if f, err := newFrameReader(bytes.NewReader(changed), io.Discard).next(); err == nil {
			t.Errorf("with bit %d changed, it delivered %v", bit, f)
		}
	}
}

// FuzzFrames holds that each byte is either chatter or part of a frame that encodes to it.
func FuzzFrames(f *testing.F) {
	f.Add(frame{dataFrame, 1, []byte("data")}.appendTo([]byte("Welcome\x00\xff")))
	f.Add([]byte(marker + "\x00\x00\x00\x00\x02\x00\x00\x00\x01\xff\xff"))
	f.Fuzz(func(t *testing.T, line []byte) {
		var again bytes.Buffer
		frames := newFrameReader(bytes.NewReader(line), &again)
		for got, err := frames.next(); err == nil; got, err = frames.next() {
			again.Write(got.appendTo(nil))
		}
		if rest, ok := bytes.CutPrefix(line, again.Bytes()); !ok || len(rest) > 0 && !bytes.HasPrefix(rest, []byte(marker)) {
			t.Fatalf("%q was read as %q", line, again.Bytes())
		}
	})
}
