package ui

import (
	"errors"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/perf"
)

func TestAFailedPushLeavesTheRestOfTheDiagnosis(t *testing.T) {
	var out strings.Builder
	d := perf.Diagnosis{Findings: []perf.Finding{{End: perf.Client, Topic: "mtu", Found: "eth0 has 1500"}}, Probes: []perf.Link{{Transport: "tcp"}}}
	err := NewMeasurements(Options{Stdout: &out, Stderr: &out}).FinishDoctor(d, &job.Error{Code: job.ErrConnection, Cause: "it was lost"})
	text := out.String()
	if !errors.Is(err, job.ErrConnection) || !strings.Contains(text, "eth0 has 1500") || !strings.HasSuffix(text, "works\nhaul: it was lost\n") {
		t.Errorf("it returned %v after\n%s", err, text)
	}
}

func TestOnlyAProbesAdviceCountsAsAdvice(t *testing.T) {
	var out strings.Builder
	d := perf.Diagnosis{
		Findings: []perf.Finding{{End: perf.Client, Topic: "mtu", Found: "eth0 has 1500"}},
		Probes:   []perf.Link{{Transport: "quic", Unusable: "it is blocked", Advice: "open the port"}, {Transport: "rdma", Unusable: "one cause; another"}},
	}
	if err := NewMeasurements(Options{Stdout: &out, Stderr: &out, JSON: true}).FinishDoctor(d, nil); err != nil {
		t.Fatal(err)
	}
	if text := out.String(); !strings.Contains(text, `"cause":"it is blocked; open the port"`) || !strings.Contains(text, `"advised":1}`) {
		t.Errorf("it printed\n%s", text)
	}
}
