package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
)

// wantSameLinks checks that two names are one file at the destination just if they are at the source.
func wantSameLinks(t *testing.T, m enginetest.Mirror) {
	t.Helper()
	all := m.From.Files()
	for a := range all {
		for b := range all {
			if want := m.From.Describe(a).ID == m.From.Describe(b).ID; want != (m.To.Describe(a).ID == m.To.Describe(b).ID) {
				t.Fatalf("%s and %s should be one file: %v", a, b, want)
			}
		}
	}
}

func TestAFileWithSeveralNamesIsSentOnce(t *testing.T) {
	m := newMirror(files{"m": "first", "empty": ""}, nil)
	wantSent := func(want int64) {
		t.Helper()
		if sent := m.MustMirror(t, enginetest.Delete).BytesSent; sent != want {
			t.Errorf("sent %d bytes, want %d", sent, want)
		}
		wantSameLinks(t, m)
	}
	m.From.Link("m", "n")
	m.From.Link("m", "sub/o")
	m.From.Link("empty", "sub/empty")
	wantSent(5)
	wantSent(0)

	m.From.Put(3, files{"m": "second"})
	m.From.Link("m", "n")
	m.From.Link("m", "sub/o")
	wantSent(6)

	m.From.Link("m", "sub/p")
	m.From.Remove("m")
	wantSent(0)
}

// All the files are alike in size, time and contents, so that only links differ.
func TestHardLinksAreRegrouped(t *testing.T) {
	groupings := []string{"ab cd", "ac bd", "abcd", "a bcd", "a b c d", "abc d"}
	group := func(m *storagetest.Memory, grouping string) {
		for names := range strings.FieldsSeq(grouping) {
			m.Put(1, files{names[:1]: "same"})
			for _, name := range names[1:] {
				m.Link(names[:1], string(name))
			}
		}
	}
	for _, before := range groupings {
		for _, after := range groupings {
			t.Run(fmt.Sprint(before, " to ", after), func(t *testing.T) {
				m := newMirror(nil, nil)
				group(m.To, before)
				group(m.From, after)
				m.MustMirror(t)
				wantSameLinks(t, m)
			})
		}
	}
}

func TestANameWhoseOtherNameIsExcludedIsSent(t *testing.T) {
	for excluded, kept := range map[string]string{"a": "b", "b": "a"} {
		m := newMirror(files{"a": "text"}, nil)
		m.From.Link("a", "b")
		m.MustSucceed(t, excluding(excluded))
		enginetest.WantFiles(t, m.To, files{kept: "text"})
	}
}

func TestNoNameIsLinkedToAFileThatHasFailed(t *testing.T) {
	m := newMirror(files{"a": "new"}, files{"a": "old a", "b": "old b"})
	m.From.Link("a", "b")
	m.To.Before = failing("WriteAt", "a")
	wantPaths(t, m.Run(t), job.Failed, "a", "b")
	enginetest.WantFiles(t, m.To, files{"a": "old a", "b": "old b"})
}

func TestNamesBecomeCopiesWhereLinksAreRefused(t *testing.T) {
	m := newMirror(files{"a": "text"}, nil)
	m.From.Link("a", "b")
	m.To.Before = func(op storagetest.Op) error {
		if op.Name == "Link" {
			return storage.ErrNoHardLinks
		}
		return nil
	}
	if first, again := m.MustMirror(t), m.MustMirror(t); first.BytesSent != 4 || again.Files != 0 {
		t.Errorf("%+v, and then %+v", first, again)
	}
	m.To.Put(2, files{"b": "rot!"})
	m.MustMirror(t, checksum)
}
