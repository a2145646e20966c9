package ftp

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"haul/internal/ftp/ftpwire"
)

func utc(year int, month time.Month, day, hour, minute int) time.Time {
	return time.Date(year, month, day, hour, minute, 0, 0, time.UTC)
}

func TestLinesOfLIST(t *testing.T) {
	const file, dir, link, unknown = ftpwire.TypeFile, ftpwire.TypeDir, ftpwire.TypeSymlink, ftpwire.Unknown
	now, old := utc(2026, 12, 31, 23, 0), utc(2020, 3, 4, 0, 0)
	for line, want := range map[string]ftpwire.Facts{
		"-rw-r-----    1 0        0      5000000000 Mar 04  2020  a b ":  {Name: " a b ", Type: file, Size: 5e9, Mode: 0o640, Modify: old},
		"-rwsr-S--T+ 1 ann domain users 7 Mar  4  2020 9 Jan 1 2001 x":   {Name: "9 Jan 1 2001 x", Type: file, Size: 7, Mode: 0o7740, Modify: old},
		"drwxr-xr-x 2 ftp 4096 Jul  1 9:05 no group":                     {Name: "no group", Type: dir, Size: 4096, Mode: 0o755, Modify: utc(2026, 7, 1, 9, 5)},
		"-r-------- 1 a a 0 Jan  1 08:00 east":                           {Name: "east", Type: file, Mode: 0o400, Modify: utc(2027, 1, 1, 8, 0)},
		"-r-------- 1 a a 0 Feb 31 08:00 never":                          {Name: "never", Type: file, Mode: 0o400},
		"lrwxrwxrwx 1 a a 6 Mar  4  2020 a -> b -> c -> d":               {Name: "a -> b", Target: "c -> d", Type: link, Size: 6, Mode: 0o777, Modify: old},
		"lrwxrwxrwx 1 a a 99 Mar  4  2020 a -> b":                        {Name: "a", Target: "b", Type: link, Size: 99, Mode: 0o777, Modify: old},
		"crw------- 1 a a 1,   3 Mar  4  2020 null":                      {Name: "null", Type: "special", Size: 3, Mode: 0o600, Modify: old},
		"03-04-20  12:00AM       <DIR>          My Data":                 {Name: "My Data", Type: dir, Mode: unknown, Modify: old},
		"03-04-2020  15:30                 1234 03-04-20  12:00AM <DIR>": {Name: "03-04-20  12:00AM <DIR>", Type: file, Size: 1234, Mode: unknown, Modify: utc(2020, 3, 4, 15, 30)},
	} {
		if got, err := parseListLine(line, now); err != nil || got != want {
			t.Errorf("%q gave %+v, %v", line, got, err)
		}
	}
	for _, line := range []string{"name", "ls: .: Permission denied", "-rw-r--r-- 1 a a 1 Mar  4  2020 ", "-rw-r--r-- 1 a a 99999999999999999999 Mar  4  2020 f"} {
		if got, err := parseListLine(line, now); err == nil {
			t.Errorf("%q gave %+v", line, got)
		}
	}
}

// namesIn reads a listing a byte at a time, and leaves out a name's second line.
func namesIn(text string, machine bool) (names []string, flaw, err error) {
	var l listing
	defer l.close()
	if err := l.read(iotest.OneByteReader(strings.NewReader(text)), machine); err != nil {
		return nil, nil, err
	}
	err = l.batches(func(batch []*node) error {
		for _, n := range batch {
			if !n.Twice {
				names = append(names, n.name())
			}
		}
		return nil
	})
	return names, l.flaw, err
}

func TestAnyNameSurvivesAListing(t *testing.T) {
	words := rapid.SampledFrom([]string{" ", "; ", " -> ", "12", " Jan ", " 2020 ", "10:30", "type=dir;", "total 1", "x.", "\xe9", "é", "\t"})
	name := rapid.Map(rapid.SliceOfN(words, 1, 8), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfDistinct(name, rapid.ID).Draw(t, "names")
		end := rapid.SampledFrom([]string{"\r\n", "\n"}).Draw(t, "end")
		for lead, head := range map[string]string{
			"type=file;size=1; ":                 "type=cdir; /a/b" + end + "type=pdir; /a",
			"-rw-r--r-- 1 a a 1 Mar  4  2020 ":   "total 8" + end + "drwxr-xr-x 1 a a 1 Mar  4  2020 ..",
			"03-04-20  12:00AM               1 ": "",
		} {
			text := head + end
			for _, name := range want {
				text += lead + name + end
			}
			if got, flaw, err := namesIn(text, strings.HasPrefix(lead, "type")); err != nil || flaw != nil || !slices.Equal(got, want) {
				t.Fatalf("%q gave %q, %v, %v", text, got, flaw, err)
			}
		}
	})
}

func TestALineFeedInANameForgesNoEntry(t *testing.T) {
	const name = "a\ntype=file;size=1; forged"
	if got, _, err := namesIn("type=file;size=1; "+name+"\r\n", true); err != nil || !slices.Equal(got, []string{name}) {
		t.Errorf("it gave %q, %v", got, err)
	}
}

func TestALongListingIsWholeOrFails(t *testing.T) {
	for _, end := range []string{"\r\n", "\n"} {
		var text strings.Builder
		const count = 5000
		for i := range count {
			fmt.Fprintf(&text, "type=file;size=1; %d%s", i, end)
		}
		for cut := range 3 {
			var l listing
			err := l.read(strings.NewReader(text.String()[:text.Len()-cut]), true)
			var got int
			_ = l.batches(func(batch []*node) error { got += len(batch); return nil })
			l.close()
			if (err == nil) != (cut == 0) || err == nil && got != count {
				t.Errorf("with %q and %d bytes cut it gave %d names, %v", end, cut, got, err)
			}
		}
	}
}

// FuzzListing checks that whatever a server lists is a plain name in that directory, once.
func FuzzListing(f *testing.F) {
	f.Add("type=file;size=1; ../x\r\ntype=dir; a\r\ntype=dir; a\r\ntype=OS.unix=slink:/; ..\r\n", true)
	f.Add("total 1\nlrwxrwxrwx 1 a a 1 Mar  4  2020 .. -> b\n03-04-20  12:00AM <DIR> a\n", false)
	f.Fuzz(func(t *testing.T, text string, machine bool) {
		names, _, _ := namesIn(text, machine)
		for i, name := range names {
			if !fs.ValidPath(strings.ToValidUTF8(name, "?")) || name == "." || strings.ContainsAny(name, "/\x00") || slices.Contains(names[:i], name) {
				t.Errorf("it gave %q", name)
			}
		}
	})
}
