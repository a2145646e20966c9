package text

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestSkipAcrossBuffers(t *testing.T) {
	for padding := bufferSize - 12; padding < bufferSize+2; padding++ {
		j := NewJSON(strings.NewReader(`{"a":["` + strings.Repeat("x", padding) + `\\\"]"],"b":7}`))
		var got int64
		err := j.Field("b", func() (err error) {
			got, err = j.Int()
			return err
		})
		if err != nil || got != 7 {
			t.Errorf("with %d bytes: %d, %v", padding, got, err)
		}
	}
}

func FuzzJSONAgreesWithTheLibrary(f *testing.F) {
	f.Add(`"é\ud83d\ude00\\\"\/"`)
	f.Add(`{"a":[1e3,null,"]\""]}`)
	f.Fuzz(func(t *testing.T, value string) {
		if !json.Valid([]byte(value)) || !utf8.ValidString(value) || len(value) > 500 {
			t.Skip("it is not a small JSON value")
		}
		j := NewJSON(strings.NewReader(value + " "))
		if err := j.Skip(); err != nil || j.End() != nil {
			t.Errorf("Skip: %v", err)
		}
		var want *string
		if json.Unmarshal([]byte(value), &want) == nil && want != nil {
			if got, err := NewJSON(strings.NewReader(value)).String(); err != nil || got != *want {
				t.Errorf("got %q, %v, want %q", got, err, *want)
			}
		}
	})
}
