package ui

import (
	"cmp"
	"strings"
	"time"

	"haul/internal/job"
	"haul/perf"
)

type findingObject struct {
	Type   string `json:"type"`
	End    string `json:"end"`
	Topic  string `json:"topic"`
	Found  string `json:"message"`
	Advice string `json:"advice,omitempty"`
}

type probeObject struct {
	Type      string `json:"type"`
	Transport string `json:"transport"`
	Works     bool   `json:"works"`
	Cause     string `json:"cause,omitempty"`
}

type doctorSummaryObject struct {
	Type           string  `json:"type"`
	Advised        int     `json:"advised"`
	RoundTrip      float64 `json:"round_trip_seconds,omitempty"`
	Transport      string  `json:"transport,omitempty"`
	BytesPerSecond int64   `json:"bytes_per_second,omitempty"`
	BandwidthDelay int64   `json:"bandwidth_delay_bytes,omitempty"`
}

// FinishDoctor shows as much of a diagnosis as there is, and returns like Reporter.Finish.
func (m *Measurements) FinishDoctor(d perf.Diagnosis, err error) error {
	const row = "  %-19s %s\n"
	summary := doctorSummaryObject{Type: "summary"}
	if len(d.Findings) == 0 {
		return m.finish(summary, err)
	}
	headings := map[string]string{perf.Client: "This host\n", perf.Server: "\nThe server\n"}
	for _, f := range d.Findings {
		m.emit(findingObject{"finding", f.End, f.Topic, f.Found, f.Advice})
		m.printf("%s"+row, headings[f.End], strings.ReplaceAll(f.Topic, "_", " "), job.Printable(f.Found))
		delete(headings, f.End)
		if f.Advice != "" {
			summary.Advised++
			m.printf(row, "", "-> "+job.Printable(f.Advice))
		}
	}
	if len(d.Probes) == 0 {
		return m.finish(summary, err)
	}
	m.printf("\nThe path\n"+row, "round trip", d.RoundTrip.Round(10*time.Microsecond))
	for _, p := range d.Probes {
		m.emit(probeObject{"probe", p.Transport, p.Unusable == "", obstacle(p)})
		m.printf(row, p.Transport, job.Printable(cmp.Or(p.Unusable, "works")))
		if p.Advice != "" {
			summary.Advised++
			m.printf(row, "", "-> "+job.Printable(p.Advice))
		}
	}
	summary.RoundTrip = d.RoundTrip.Seconds()
	if err != nil {
		return m.finish(summary, err)
	}
	m.printf(row, "a short push", bothRates(d.Taken.BytesPerSecond)+" over "+d.Taken.Transport)
	m.printf(row, "bandwidth × delay", size(d.BandwidthDelay()))
	summary.Transport = d.Taken.Transport
	summary.BytesPerSecond, summary.BandwidthDelay = int64(d.Taken.BytesPerSecond), d.BandwidthDelay()
	return m.finish(summary, nil)
}
