package posix

import (
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/storage"
)

var (
	storedHeader = storage.RecordHeader{Version: 1, Job: "run7", Shards: 4, Manifest: "5f0c", Shard: 2}
	storedSplit  = shardName(storage.FileID{}, &job.Entry{Path: "huge"}, splitKind, 1, 2)
	storedRecord = `{"version":1,"job":"run7","shards":4,"manifest":"5f0c","shard":2,"added":118,"open":0,"durable":true,` +
		`"pieces":[{"file":"9be1","staged":"` + storedSplit + `","start":65536,"end":131072}]}`
)

func TestOnlyTheReadersOwnRecordCounts(t *testing.T) {
	want := storage.Piece{File: "9be1", Staged: storedSplit, Start: 65536, End: 131072}
	if r := decodeRecord([]byte(storedRecord), storedHeader); r == nil || r.Added != 118 || !r.Durable || len(r.Pieces) != 1 || r.Pieces[0] != want {
		t.Fatalf("got %+v", r)
	}
	for own, other := range map[string]string{
		`"version":1`: `"version":2`, "run7": "run8", `"shards":4`: `"shards":5`, "5f0c": "5f0d", `"shard":2`: `"shard":3`,
		storedSplit: "huge", "131072": "65536", "118": "-1", "}]}": "}]",
	} {
		if decodeRecord([]byte(strings.Replace(storedRecord, own, other, 1)), storedHeader) != nil {
			t.Errorf("a record counts with %s for %s", other, own)
		}
	}
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add([]byte(storedRecord))
	f.Fuzz(func(t *testing.T, stored []byte) {
		r := decodeRecord(stored, storedHeader)
		if r == nil {
			return
		}
		for _, piece := range r.Pieces {
			if !strings.HasPrefix(piece.Staged, stagingPrefix) || strings.Contains(piece.Staged, "/") || piece.End <= piece.Start {
				t.Fatalf("%q gives %+v", stored, piece)
			}
		}
	})
}
