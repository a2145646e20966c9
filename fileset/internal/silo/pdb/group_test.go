package pdb

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"haul/fileset/internal/format"
)

// Files that Silo wrote are tested in the parent package. These are the forms of pointer that it seldom writes.

func tag(count, address, flag int) string {
	return fmt.Sprintf("%d\x01char\x01%d\x01%d\x01\n", count, address, flag)
}

func text(s string) string { return tag(len(s)+1, 0, 1) + s + "\x00" }

// readComponents reads an object with the given components, in a file that has the text "shared" at address 0.
func readComponents(components string) (map[string]string, error) {
	const groupSize = 20
	shared := text("shared")
	data := shared + tag(1, 0, 1) + strings.Repeat("\n", groupSize) + text("name") + text("type") + components
	f := &File{file: strings.NewReader(data), groupSize: groupSize}
	group, err := f.Group(Symbol{address: int64(len(shared))})
	if err != nil {
		return nil, err
	}
	return group.Components()
}

func TestSharedAndNullPointers(t *testing.T) {
	got, err := readComponents(tag(3, 0, 1) + text("a") + text("b") + text("c") +
		tag(3, 0, 1) + tag(7, 0, 0) + tag(0, -1, 1) + text("own"))
	if want := map[string]string{"a": "shared", "b": "", "c": "own"}; err != nil || !maps.Equal(got, want) {
		t.Errorf("%q, %v", got, err)
	}
}

func TestBadObjects(t *testing.T) {
	for components, want := range map[string]string{
		tag(1<<30, 0, 1):                        "components, and the limit",
		tag(1, 0, 1) + tag(1<<30, 0, 1):         "bytes, and the limit",
		tag(-1, 0, 1):                           "corrupt",
		tag(1, 1<<30, 0):                        "corrupt",
		tag(1, -9, 0):                           "truncated",
		tag(1, 0, 1) + tag(9, 0, 1):             "truncated",
		tag(1, 0, 1) + text("a") + tag(0, 0, 1): "corrupt",
	} {
		if _, err := readComponents(components); !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v; want an error with %q", components, err, want)
		}
	}
}

func TestPointerToItself(t *testing.T) {
	f := &File{file: strings.NewReader(tag(1, 0, 0)), groupSize: 20}
	if _, err := f.Group(Symbol{}); !errors.Is(err, format.ErrBad) {
		t.Error(err)
	}
}
