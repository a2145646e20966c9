package shard

import (
	"strings"
	"testing"
)

var (
	storedHeader = reportHeader{Version: 1, Job: "run7", Shards: 4, Manifest: "5f0c", Shard: 2}
	storedSplit  = ".haul-5f0c.part"
	storedReport = `{"version":1,"job":"run7","shards":4,"manifest":"5f0c","shard":2,"added":118,"open":0,"durable":true,` +
		`"pieces":[{"file":"9be1","staged":"` + storedSplit + `","start":65536,"end":131072}]}`
)

func TestOnlyTheReadersOwnReportCounts(t *testing.T) {
	want := piece{File: "9be1", Staged: storedSplit, Start: 65536, End: 131072}
	if r := decodeReport([]byte(storedReport), storedHeader); r == nil || r.Added != 118 || !r.Durable || len(r.Pieces) != 1 || r.Pieces[0] != want {
		t.Fatalf("got %+v", r)
	}
	for own, other := range map[string]string{
		`"version":1`: `"version":2`, "run7": "run8", `"shards":4`: `"shards":5`, "5f0c": "5f0d", `"shard":2`: `"shard":3`,
		"131072": "65536", "118": "-1", "}]}": "}]",
	} {
		if decodeReport([]byte(strings.Replace(storedReport, own, other, 1)), storedHeader) != nil {
			t.Errorf("a record counts with %s for %s", other, own)
		}
	}
}

func FuzzDecodeReport(f *testing.F) {
	f.Add([]byte(storedReport))
	f.Fuzz(func(t *testing.T, stored []byte) {
		r := decodeReport(stored, storedHeader)
		if r == nil {
			return
		}
		for _, piece := range r.Pieces {
			if piece.Start < 0 || piece.End <= piece.Start {
				t.Fatalf("%q gives %+v", stored, piece)
			}
		}
	})
}
