package fileset

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"slices"
	"strings"
)

// isTruncatedRoot reports whether the whole of a file is a valid start of a root that ends too early for any reader to
// recognise it.
func isTruncatedRoot(whole []byte) bool {
	text := bytes.TrimSuffix(textStart(nil, whole), []byte("\ufffd")) // half a character
	switch {
	case len(text) == 0:
		return len(whole) > 0
	case text[0] == '{':
		return errors.Is(json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
	case text[0] == '<':
		return endsBeforeTopElement(text)
	}
	return slices.ContainsFunc(slices.Concat(yamlKeys, []string{pdbMagic, "HyperCLaw-"}), func(start string) bool {
		return strings.HasPrefix(start, string(text))
	})
}

func endsBeforeTopElement(text []byte) bool {
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.Strict, decoder.CharsetReader = false, func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	for {
		token, err := decoder.RawToken()
		if _, isElement := token.(xml.StartElement); isElement || err != nil {
			return !isElement && decoder.InputOffset() == int64(len(text))
		}
	}
}
