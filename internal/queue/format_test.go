package queue

import (
	"os"
	"reflect"
	"testing"
	"time"

	"haul/internal/job"
)

func sampleRecord() Record {
	at := time.Date(2027, 1, 4, 9, 30, 0, 5, time.UTC)
	return Record{
		ID: "k3v7q2m4xw5d", Name: "run\xff7", User: "ann", Command: "sync", Source: "haul://near/run7", Dest: "haul://far/run7",
		State: Partial, Node: "dtn1", Submitted: at, Started: at, Ended: at, Attempts: 2,
		Progress: job.Progress{Files: 3, FilesTotal: 4, Bytes: 30, BytesTotal: 40},
		Summary: job.Summary{
			Files: 3, Failed: 1, Bytes: 30, Elapsed: time.Second, LimitedBy: job.LimitNetwork, Transport: "tcp", Removed: 1, Lanes: 2,
			Paths: []job.PathShare{{Name: "far:4285", Transport: "tcp", Bytes: 31}},
		},
		Error:  &job.Error{Code: job.ErrPartial, Cause: "1 file failed"},
		Events: []Event{{Time: at, Path: "a\xfe", Detail: "denied", IsFailure: true}},
	}
}

func sampleJob() stored {
	return stored{Record: sampleRecord(), Fingerprint: "f", TaskSum: 7, Patience: time.Hour, Endings: []ending{{Secrets: []byte("key"), NeedsRelease: true}}}
}

func TestAStoredJobOpensWhole(t *testing.T) {
	// This is sampleJob as the first haul with a queue has stored it.
	old, err := os.ReadFile("testdata/version1.job")
	check(t, err)
	current, err := encodeJob(sampleJob())
	check(t, err)
	for _, data := range [][]byte{old, current} {
		if s, err := decodeJob(data, withEvents); err != nil || !reflect.DeepEqual(*s, sampleJob()) {
			t.Errorf("%+v, %v", s, err)
		}
	}
	for i := range current {
		current[i] ^= 1
		if _, err := decodeJob(current, withoutEvents); err == nil {
			t.Errorf("damage to byte %d went unnoticed", i)
		}
		current[i] ^= 1
	}
}

func FuzzDecodeJob(f *testing.F) {
	data, err := encodeJob(sampleJob())
	check(f, err)
	f.Add(data[headerSize : len(data)-checksumSize])
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = decodeJob(body, withEvents)
		_, _ = parseRevision(string(body))
		s, err := decodeJob(seal(body), withEvents)
		if err != nil {
			return
		}
		if _, err := s.Record.Object().Submitted.MarshalJSON(); err != nil {
			t.Error(err)
		}
		if r, ok := parseRevision(newRevision(s, 1).String()); !ok || r.id != s.Record.ID || r.state != s.Record.State {
			t.Errorf("the revision of %+v is %+v", s.Record, r)
		}
	})
}

func TestTheObjectCountsFilesThatHaveNotSettled(t *testing.T) {
	if o := (Record{State: Succeeded, Summary: job.Summary{Waiting: 2}}).Object(); o.Waiting != 2 {
		t.Errorf("the object is %+v", o)
	}
}
