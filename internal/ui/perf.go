package ui

import (
	"fmt"
	"math"
	"strconv"

	"haul/internal/job"
	"haul/perf"
)

// Measurements shows the results of `haul perf` as they come, and `haul doctor`'s.
type Measurements struct {
	output
	headed bool
}

// NewMeasurements returns an empty report. One of its Finish methods must end it.
func NewMeasurements(o Options) *Measurements {
	return &Measurements{output: output{Options: o}}
}

// Notice shows a message that is no result, such as that the server is busy.
func (m *Measurements) Notice(text string) {
	m.emit(messageObject{Type: "notice", Message: text})
	if !m.JSON {
		fmt.Fprint(m.Stderr, message("notice: ", "", text))
	}
}

func (m *Measurements) finish(summary any, err error) error {
	if err != nil {
		m.emit(newFailureObject(err))
	}
	m.emit(summary)
	return m.conclude(err)
}

func direction(push bool) string {
	if push {
		return "push"
	}
	return "pull"
}

type storageObject struct {
	Type string `json:"type"`
	End  string `json:"end"`
	jsonPath
	Cause string `json:"cause,omitempty"`
	Write int64  `json:"write_bytes_per_second"`
	Read  int64  `json:"read_bytes_per_second"`

	WriteRoute  string `json:"write_route,omitempty"`
	ReadRoute   string `json:"read_route,omitempty"`
	RequestSize int    `json:"request_size,omitempty"`
	InFlight    int    `json:"requests_in_flight,omitempty"`
}

// routeWords has no entry for a route that the server has not told.
var routeWords = map[string]string{perf.Direct: " by direct I/O", perf.Cached: " through the cache"}

// Storage shows one end's result.
func (m *Measurements) Storage(s perf.Storage) {
	m.emit(storageObject{"storage", s.End, newJSONPath(s.Dir), s.Unusable, int64(s.Write), int64(s.Read), s.WriteRoute, s.ReadRoute, s.RequestSize, s.InFlight})
	result := fmt.Sprintf("writes %s/s%s, reads %s/s%s", scaled(s.Write, "B"), routeWords[s.WriteRoute], scaled(s.Read, "B"), routeWords[s.ReadRoute])
	if s.InFlight > 0 {
		result += fmt.Sprintf(", in requests of %d KiB, %d at once", s.RequestSize>>10, s.InFlight)
	}
	if s.Unusable != "" {
		result = "not measured: " + job.Printable(s.Unusable)
	}
	m.printf("Storage at the %s (%s): %s\n", s.End, job.Printable(s.Dir), result)
}

type linkObject struct {
	Type           string    `json:"type"`
	Transport      string    `json:"transport"`
	Direction      string    `json:"direction"`
	Swept          bool      `json:"sweep,omitempty"`
	Cause          string    `json:"cause,omitempty"`
	Lanes          int       `json:"lanes"`
	BlockSize      int       `json:"block_size"`
	BytesPerSecond int64     `json:"bytes_per_second"`
	ClientCPU      float64   `json:"client_cpu_seconds_per_gb"`
	ServerCPU      float64   `json:"server_cpu_seconds_per_gb"`
	LimitedBy      job.Limit `json:"limited_by"`
}

// obstacle says why a link is unusable and what may mend that, or is empty.
func obstacle(l perf.Link) string { return (&job.Error{Cause: l.Unusable, Remedy: l.Advice}).Detail() }

// Link shows one row of the table of transports.
func (m *Measurements) Link(l perf.Link) {
	round := func(v float64) float64 { return math.Round(v*1000) / 1000 }
	m.emit(linkObject{
		"link", l.Transport, direction(l.Push), l.Swept, obstacle(l), l.Lanes, l.BlockSize,
		int64(l.BytesPerSecond), round(l.ClientCPU), round(l.ServerCPU), l.LimitedBy,
	})
	const row = "%-8s %-4s %5s %8s %12s %8s %8s  %s\n"
	if !m.headed {
		m.headed = true
		m.printf("\nMemory to memory%41s\n"+row, "CPU seconds a GB", "", "", "lanes", "block", "rate", "client", "server", "limited by")
	}
	if l.Unusable != "" {
		m.printf("%-8s unusable: %s\n", l.Transport, job.Printable(obstacle(l)))
		return
	}
	m.printf(row, l.Transport, direction(l.Push), strconv.Itoa(l.Lanes), fmt.Sprint(l.BlockSize>>10, " KiB"), scaled(8*l.BytesPerSecond, "bit/s"),
		fmt.Sprintf("%.2f", l.ClientCPU), fmt.Sprintf("%.2f", l.ServerCPU), l.LimitedBy)
}

type verdictObject struct {
	Transport      string    `json:"transport"`
	BytesPerSecond int64     `json:"bytes_per_second"`
	LimitedBy      job.Limit `json:"limited_by"`
	Unmeasured     bool      `json:"storage_unmeasured,omitempty"`
	Advice         string    `json:"advice,omitempty"`
}

type perfSummaryObject struct {
	Type string         `json:"type"`
	Push *verdictObject `json:"push,omitempty"`
	Pull *verdictObject `json:"pull,omitempty"`
}

// FinishPerf shows the verdicts, and returns like Reporter.Finish.
func (m *Measurements) FinishPerf(verdicts []perf.Verdict, err error) error {
	summary := perfSummaryObject{Type: "summary"}
	for _, v := range verdicts {
		object := &verdictObject{v.Transport, int64(v.BytesPerSecond), v.LimitedBy, v.Unmeasured, fasterFlags(v.Faster)}
		if v.Push {
			summary.Push = object
			m.printf("\n")
		} else {
			summary.Pull = object
		}
		m.printf("A %s of large files would take %s and reach %s, limited by %s", direction(v.Push), v.Transport, bothRates(v.BytesPerSecond), v.LimitedBy)
		if v.Unmeasured {
			m.printf(", unless the storage that was not measured is slower")
		}
		m.printf(".\n")
		if v.Faster != nil {
			m.printf("  The link was faster with %s.\n", object.Advice)
		}
	}
	return m.finish(summary, err)
}

func fasterFlags(l *perf.Link) string {
	switch {
	case l == nil:
		return ""
	case l.Swept:
		return fmt.Sprintf("--transport %s --lanes %d", l.Transport, l.Lanes)
	}
	return "--transport " + l.Transport
}
