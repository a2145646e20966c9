package sums

import (
	"bytes"
	"crypto/sha256"
	"strings"
	"testing"

	"haul/internal/job"
)

func FuzzAnyNameSurvivesAList(f *testing.F) {
	for _, name := range []string{"a", "-", " lead", "*star", "trail ", "a\\n", "a\nb", "cr\r", "(x) = 00", "\xff\x1b", "#"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if !job.ValidPath(name) || name == "." {
			return
		}
		digest := sha256.Sum256([]byte(name))
		var got []string
		algorithm, err := Read(strings.NewReader(Line(digest[:], name)), "", func(name string, read []byte) error {
			if bytes.Equal(read, digest[:]) {
				got = append(got, name)
			}
			return nil
		})
		if err != nil || algorithm != SHA256 || len(got) != 1 || got[0] != name {
			t.Fatalf("%q came back as %q with %s: %v", name, got, algorithm, err)
		}
	})
}

func FuzzAListNamesOnlyPathsBelow(f *testing.F) {
	for _, list := range []string{"00000000  ../a\n", "00000000  /a\n", "MD5 (a) = 00\n", "\\00000000  a\\\n", "\xff\xfe0\x00"} {
		f.Add([]byte(list))
	}
	f.Fuzz(func(t *testing.T, list []byte) {
		_, _ = Read(bytes.NewReader(list), "", func(name string, digest []byte) error {
			if !job.ValidPath(name) || len(digest) < 4 {
				t.Fatalf("it took %q with %x", name, digest)
			}
			return nil
		})
	})
}
