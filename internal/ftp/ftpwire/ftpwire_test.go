package ftpwire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"haul/internal/lab/check"
	"haul/internal/ranges"
)

func TestMain(m *testing.M) { check.Seeded(m) }

func block(h Header, payload string) string {
	var b [HeaderLen]byte
	h.Put(b[:])
	return string(b[:]) + payload
}

func readAll(r *BlockReader) (file []byte, err error) {
	for part := make([]byte, 2); ; {
		n, offset, err := r.Read(part)
		if err != nil {
			return file, err
		}
		file = append(file, make([]byte, max(int(offset)+n-len(file), 0))...)
		copy(file[offset:], part[:n])
	}
}

func TestBlocks(t *testing.T) {
	if got := block(Header{EODC | EOD, 1, 2}, ""); got != "\x48\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x02" {
		t.Fatalf("the header is %q", got)
	}
	in := strings.NewReader(block(Header{0, 3, 2}, "cde") + block(Header{EODC, 99, 2}, "") + block(Header{EOD | Closing, 2, 0}, "ab") + "next")
	r := &BlockReader{From: in}
	if file, err := readAll(r); string(file) != "abcde" || !errors.Is(err, io.EOF) || r.Expect != 2 || !r.Closing || in.Len() != len("next") {
		t.Fatalf("got %q, %v, %+v", file, err, r)
	}
	var tally Tally
	for i, reader := range []*BlockReader{r, {}, {}} {
		if complete, err := tally.Add(reader); complete != (i == 1) || (err != nil) != (i == 2) {
			t.Fatalf("EOD %d: %t, %v", i+1, complete, err)
		}
	}
	for stream, idle := range map[string]bool{
		"": true, block(Header{Descriptor: Closing}, ""): true, "\x00": false,
		block(Header{0, 2, 0}, "ab"): false, block(Header{EOD, 2, 0}, ""): false, block(Header{0x20 | EOD, 0, 0}, ""): false,
		block(Header{EOD, 2, 1<<63 - 1}, "ab"): false, block(Header{EOD, -1, 0}, ""): false, block(Header{EOD | EODC, 0, 0}, ""): false,
	} {
		if _, err := readAll(&BlockReader{From: strings.NewReader(stream)}); errors.Is(err, io.EOF) || errors.Is(err, ErrIdleClosed) != idle {
			t.Errorf("%q ended in %v", stream, err)
		}
	}
}

func FuzzBlocks(f *testing.F) {
	f.Add([]byte(block(Header{0, 3, 2}, "cde") + block(Header{EODC | EOD, 0, 1}, "")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		for r := (&BlockReader{From: bytes.NewReader(stream)}); ; {
			if n, offset, err := r.Read(make([]byte, 64)); err != nil {
				return
			} else if n == 0 || offset < 0 || offset+int64(n) < 0 {
				t.Fatalf("got %d bytes at %d", n, offset)
			}
		}
	})
}

func TestRangesAreAUnion(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 40
		var parts []string
		lacking := ranges.Whole(size)
		for range rapid.IntRange(1, 8).Draw(t, "count") {
			r := ranges.Range{Start: rapid.Int64Range(0, size).Draw(t, "start")}
			r.End = rapid.Int64Range(r.Start, size).Draw(t, "end")
			parts = append(parts, FormatRanges(ranges.Set{r}))
			lacking.Remove(r)
		}
		if got, err := ParseRanges(strings.Join(parts, ",")); err != nil || !slices.Equal(got, lacking.Complement(size)) {
			t.Fatalf("%v gave %v, %v", parts, got, err)
		}
	})
	for _, text := range []string{"", "-1", "+1", "5-4", "1-", "1-2,", "9223372036854775808"} {
		if set, err := ParseRanges(text); err == nil {
			t.Errorf("%q gave %v", text, set)
		}
	}
}

func TestFactsOfOtherServers(t *testing.T) {
	for line, want := range map[string]Facts{
		"Type=file;Modify=20261225152028.5;Size=6;UNIX.mode=0644;UNIX.group=a b;Unique=fe00-9;  a; b ": {
			Name: " a; b ", Type: TypeFile, Size: 6, Mode: 0o644, Unique: "fe00-9", Modify: time.Date(2026, 12, 25, 15, 20, 28, 5e8, time.UTC),
		},
		"type=OS.unix=slink:/Etc; l": {Name: "l", Type: TypeSymlink, Size: Unknown, Mode: Unknown, Target: "/Etc"},
		" size=1; bare":              {Name: "size=1; bare", Size: Unknown, Mode: Unknown},
	} {
		if got, err := ParseFacts(line); err != nil || got != want {
			t.Errorf("%q gave %+v, %v", line, got, err)
		}
	}
	for _, line := range []string{"", "type=file;", "size=-1; f", "modify=2026; f"} {
		if got, err := ParseFacts(line); err == nil {
			t.Errorf("%q gave %+v", line, got)
		}
	}
}

func TestAddresses(t *testing.T) {
	want := netip.MustParseAddrPort("192.0.2.1:1027")
	if got, err := FindHostPort("Entering Passive Mode (192,0,2,1,4,3)."); err != nil || got != want {
		t.Errorf("got %v, %v", got, err)
	}
	if port, err := FindExtendedPort("Entering (|||1027|)"); err != nil || port != 1027 {
		t.Errorf("got %v, %v", port, err)
	}
	if got, err := ParseExtended("|1|192.0.2.1|1027|"); err != nil || got != want {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "1", "1,2,3,4,5", "1,2,3,4,5,256", "1,2,3,4,5,6,7", "|1|::1|5|", "|2|::1|65536|", "|1|host|5|"} {
		_, errPlain := ParseHostPort(text)
		if _, err := ParseExtended(text); err == nil || errPlain == nil {
			t.Errorf("%q passed for an address", text)
		}
	}
}

func formatExtended(a netip.AddrPort) string {
	family := 2
	if a.Addr().Is4() {
		family = 1
	}
	return fmt.Sprintf("|%d|%s|%d|", family, a.Addr(), a.Port())
}

// FuzzText checks that whatever is read can be written, and read again.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"0-5,9-12", "1,2,3,4,5,6", "!2!::1!5!", "type=dir;size=1;modify=20260101000000; a b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := ParseRanges(text); err == nil {
			if again, err := ParseRanges(FormatRanges(set)); err != nil || !slices.Equal(again, set) {
				t.Fatalf("%v became %v, %v", set, again, err)
			}
		}
		if a, err := ParseHostPort(text); err == nil {
			if again, err := FindHostPort(FormatHostPort(a)); err != nil || again != a {
				t.Fatalf("%v became %v, %v", a, again, err)
			}
		}
		if a, err := ParseExtended(text); err == nil {
			if again, err := ParseExtended(formatExtended(a)); err != nil || again != a {
				t.Fatalf("%v became %v, %v", a, again, err)
			}
		}
		if facts, err := ParseFacts(text); err == nil {
			if again, err := ParseFacts(string(facts.Append(nil, FactNames()))); err != nil || again.Name != facts.Name || again.Size != facts.Size {
				t.Fatalf("%+v became %+v, %v", facts, again, err)
			}
		}
	})
}
