package conduit

import (
	"slices"
	"testing"
)

func TestRowsThatRepeatANameAreLeftOut(t *testing.T) {
	numbers := &node{numbers: []int64{0, 1, 0, 1, 1, 0, 0}}
	texts := &node{texts: []string{"a", "a", "a", "a", "b", "b", "a"}}
	names := template{fields: []field{{column: numbers}, {column: texts}}}
	if rows, want := names.distinctRows(7), []int32{0, 1, 4, 5}; !slices.Equal(rows, want) {
		t.Errorf("the rows are %v, want %v", rows, want)
	}
}
