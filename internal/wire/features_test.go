package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"haul/internal/job"
)

// fields is a CBOR map as a later haul might send it.
type fields[V any] = map[int]V

func readEncoded[M any](t *testing.T, message M) (*Message, error) {
	body, err := encoding.Marshal(message)
	if err != nil {
		t.Fatal(err)
	}
	return NewReader(bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))).Read(MaxFrame)
}

func TestARequestThatIsNotKnownWholeIsRefused(t *testing.T) {
	const request, spec, measure, onSets, mode, delta, backup, unknown = 3, 1, 3, 4, 2, 22, 24, 999
	for name, read := range map[string]func() (*Message, error){
		"a kind of request": func() (*Message, error) { return readEncoded(t, fields[fields[bool]]{request: {unknown: true}}) },
		"an operation":      func() (*Message, error) { return readEncoded(t, fields[fields[int]]{request: {onSets: 9}}) },
		"a measurement": func() (*Message, error) {
			return readEncoded(t, fields[fields[fields[int]]]{request: {measure: {1: 9}}})
		},
		"an option": func() (*Message, error) {
			return readEncoded(t, fields[fields[fields[int]]]{request: {spec: {unknown: 1}}})
		},
		"a mode": func() (*Message, error) {
			return readEncoded(t, fields[fields[fields[int]]]{request: {spec: {mode: 9}}})
		},
		"a choice": func() (*Message, error) {
			return readEncoded(t, fields[fields[fields[int]]]{request: {spec: {delta: 9}}})
		},
		"a part of an option": func() (*Message, error) {
			return readEncoded(t, fields[fields[fields[fields[int]]]]{request: {spec: {backup: {unknown: 1}}}})
		},
	} {
		if _, err := read(); !errors.Is(err, job.ErrUsage) || job.AsError(err).Remedy != "upgrade haul on the server" {
			t.Errorf("%s that is unknown: %v", name, err)
		}
	}
}

func TestOtherMessagesMayHaveUnknownFields(t *testing.T) {
	const hello, version, unknown = 1, 1, 999
	if m, err := readEncoded(t, fields[fields[int]]{hello: {version: 1, unknown: 1}}); err != nil || m.Hello.Version != 1 {
		t.Errorf("%+v, %v", m, err)
	}
}

func TestEachEndMustKnowItsOwnPartOfARequest(t *testing.T) {
	spec := job.Spec{Backup: &job.Backup{Dir: "old"}, MustSeeWriters: true}
	for _, c := range []struct {
		request Request
		want    Feature
	}{
		{Request{Spec: spec, Push: true}, FeatureBackup},
		{Request{Spec: spec}, FeatureOpenWriters},
		{Request{Spec: job.Spec{DryRun: true}, RemoveSources: true}, FeatureDryRemoval},
	} {
		if got := c.request.Requirements(); len(got) != 1 || got[0].Feature != c.want || !OwnFeatures().Has(c.want) {
			t.Errorf("%+v requires %+v, want only %s", c.request, got, c.want)
		}
	}
	if got := (&Request{Push: true}).Requirements(); len(got) > 0 {
		t.Errorf("a plain job requires %+v", got)
	}
}
