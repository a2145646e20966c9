package enginetest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
	"haul/internal/storage/union"
)

// Mirror is a sync from all of one Memory to all of another.
type Mirror struct {
	From, To  *storagetest.Memory
	Publisher engine.NewPublisher
	// WrapSource, unless nil, returns the source that the sender uses.
	WrapSource func(context.Context, *job.Spec, storage.Source) storage.Source
}

// NewMirror has one version of some files at the source, and an older one at the destination.
func NewMirror(publisher engine.NewPublisher, from, to storagetest.Files) Mirror {
	return Mirror{From: storagetest.NewMemory().Put(2, from), To: storagetest.NewMemory().Put(1, to), Publisher: publisher}
}

// Option adjusts a job.
type Option func(*job.Spec)

// Delete is --delete.
func Delete(spec *job.Spec) { spec.Delete = true }

// Result is how a job has ended.
type Result struct {
	job.Summary
	Err    error
	Events []job.Event
}

// Paths returns those of the events of one type, in order of their names.
func (r Result) Paths(of job.EventType) (paths []string) {
	for _, event := range r.Events {
		if event.Type == of {
			paths = append(paths, event.Path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Says reports whether the detail of any event holds a text.
func (r Result) Says(text string) bool {
	return slices.ContainsFunc(r.Events, func(e job.Event) bool { return strings.Contains(e.Detail, text) })
}

// Succeeded reports whether the job claims that everything is in place.
func (r Result) Succeeded() bool { return r.Err == nil && r.Failed+r.Waiting == 0 }

// Run runs the job once.
func (m Mirror) Run(t *testing.T, options ...Option) (result Result) {
	t.Helper()
	spec := &job.Spec{ID: 1, Mode: job.Sync, Recursive: true, Itemize: true, Operands: []job.Operand{{Path: ".", Name: "."}}, Dest: "."}
	for _, option := range options {
		option(spec)
	}
	source, err := union.OpenSource(t.Context(), m.From, spec, nil)
	check.Must(t, err)
	defer source.Close()
	if m.WrapSource != nil {
		source = m.WrapSource(t.Context(), spec, source)
		defer source.Close()
	}
	dest, err := m.To.OpenDest(t.Context(), spec, false)
	check.Must(t, err)
	defer dest.Close()

	var mu sync.Mutex
	j := Job{Spec: spec, Source: source, Dest: engine.Destination{FS: dest, Publisher: m.Publisher}, OnEvent: func(e job.Event) {
		mu.Lock()
		defer mu.Unlock()
		if e.Type != job.Progressed && e.Type != job.Tuned {
			result.Events = append(result.Events, e)
		}
	}}
	summary, err := j.Run(t)
	result.Summary, result.Err = summary, err
	return result
}

// MustSucceed is Run for a job that must succeed, and leave only durable changes.
func (m Mirror) MustSucceed(t *testing.T, options ...Option) Result {
	t.Helper()
	result := m.Run(t, options...)
	if !result.Succeeded() {
		t.Fatalf("the job has failed: %+v", result)
	}
	WantFiles(t, m.To.AfterPowerCut(storagetest.PowerCut{}), m.To.Files())
	return result
}

// MustMirror is MustSucceed for a job after which the destination must hold just what the source holds.
func (m Mirror) MustMirror(t *testing.T, options ...Option) Result {
	t.Helper()
	result := m.MustSucceed(t, options...)
	WantFiles(t, m.To, m.From.Files())
	return result
}

// WantFiles checks all that a Memory holds, so hidden files count too.
func WantFiles(t *testing.T, m *storagetest.Memory, want storagetest.Files) {
	t.Helper()
	if got := m.Files(); !maps.Equal(got, want) {
		t.Fatalf("the storage holds:%v\nwant:%v", got, want)
	}
}
