package ui

import (
	"fmt"
	"time"

	"haul/internal/job"
)

const (
	// rateWindow is long enough to smooth over flushes and short enough to
	// show a stall.
	rateWindow = 5 * time.Second
	// maxEstimate is where an estimate stops meaning anything.
	maxEstimate = 1000 * time.Hour
)

// meter derives recent rates from a job's counts.
type meter struct {
	samples []sample // oldest first
}

type sample struct {
	at           time.Time
	bytes, files int64
}

func (m *meter) observe(now time.Time, p job.Progress) status {
	m.samples = append(m.samples, sample{now, p.Bytes, p.Files})
	for len(m.samples) > 2 && now.Sub(m.samples[1].at) >= rateWindow {
		m.samples = m.samples[1:]
	}
	first := m.samples[0]
	return status{
		Progress: p,
		byteRate: perSecond(p.Bytes-first.bytes, now.Sub(first.at)),
		fileRate: perSecond(p.Files-first.files, now.Sub(first.at)),
	}
}

// perSecond is never negative, although counts fall when a file starts again.
func perSecond(n int64, d time.Duration) float64 {
	if n <= 0 || d <= 0 {
		return 0
	}
	return float64(n) / d.Seconds()
}

// status is a job's counts with its recent rates per second.
type status struct {
	job.Progress
	byteRate, fileRate float64
	// unsized says that there is no total.
	unsized bool
}

// share is the part of the known work that is done, from 0 to 1.
func (s status) share() float64 {
	done, total := s.Bytes, s.BytesTotal
	if total <= 0 {
		done, total = s.Files, s.FilesTotal
	}
	return min(max(float64(done)/float64(max(total, 1)), 0), 1)
}

// left estimates the time to the end. There is no estimate while the totals
// still grow or nothing moves.
func (s status) left() (d time.Duration, ok bool) {
	work, rate := s.BytesTotal-s.Bytes, s.byteRate
	if work <= 0 {
		work, rate = s.FilesTotal-s.Files, s.fileRate
	}
	if s.Scanning || work <= 0 || rate == 0 {
		return 0, false
	}
	seconds := float64(work) / rate
	if seconds > maxEstimate.Seconds() {
		return 0, false
	}
	return max(time.Duration(seconds*float64(time.Second)).Round(time.Second), time.Second), true
}

func (s status) String() string {
	if s.unsized {
		return fmt.Sprintf("%s so far, %s/s", size(s.Bytes), scaled(s.byteRate, "B"))
	}
	more, eta := "", "time left unknown"
	switch left, ok := s.left(); {
	case s.Scanning:
		more, eta = "+", "scanning"
	case ok:
		eta = left.String() + " left"
	case s.Bytes >= s.BytesTotal:
		eta = "finishing"
	}
	return fmt.Sprintf("%s of %s%s, %d of %d%s files, %s/s, %s",
		size(s.Bytes), size(s.BytesTotal), more, s.Files, s.FilesTotal, more, scaled(s.byteRate, "B"), eta)
}
