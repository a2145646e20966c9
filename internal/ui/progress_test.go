package ui

import (
	"testing"
	"time"

	"haul/internal/job"
)

func TestStatusPromisesOnlyWhatItKnows(t *testing.T) {
	for want, s := range map[string]status{
		"100 B of 900 B+, 1 of 9+ files, 10 B/s, scanning": {
			job.Progress{Bytes: 100, BytesTotal: 900, Files: 1, FilesTotal: 9, Scanning: true}, 10, 1, false},
		"100 B of 900 B, 1 of 9 files, 10 B/s, 1m20s left": {
			job.Progress{Bytes: 100, BytesTotal: 900, Files: 1, FilesTotal: 9}, 10, 1, false},
		"0 B of 900 B, 0 of 1 files, 0 B/s, time left unknown": {
			job.Progress{BytesTotal: 900, FilesTotal: 1}, 0, 0, false},
		"0 B of 1.0 EB, 0 of 1 files, 1 B/s, time left unknown": {
			job.Progress{BytesTotal: 1e18, FilesTotal: 1}, 1, 0, false},
		"0 B of 0 B, 10 of 50 files, 0 B/s, 4s left": {
			job.Progress{Files: 10, FilesTotal: 50}, 0, 10, false},
		"900 B of 900 B, 0 of 1 files, 10 B/s, finishing": {
			job.Progress{Bytes: 900, BytesTotal: 900, FilesTotal: 1}, 10, 0, false},
	} {
		expect(t, "status", s.String(), want)
	}
}

func TestMeterShowsTheRecentRate(t *testing.T) {
	var (
		m     meter
		now   time.Time
		bytes int64
	)
	for _, phase := range []struct {
		step int64
		want float64
	}{{1000, 1000}, {0, 0}, {50, 50}, {-10, 0}} {
		var s status
		for range 10 {
			now, bytes = now.Add(time.Second), bytes+phase.step
			s = m.observe(now, job.Progress{Bytes: bytes})
		}
		if s.byteRate != phase.want {
			t.Errorf("at %d bytes a second, the rate is %v", phase.step, s.byteRate)
		}
	}
}
