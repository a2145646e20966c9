package posix

import (
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func beginDest(t *testing.T, dir string) *Dest {
	d := Local().NewDest(&job.Spec{Mode: job.Sync, Operands: []job.Operand{{Path: "source", Name: "."}}, Dest: dir}, false)
	t.Cleanup(d.Close)
	check.Must(t, d.Begin(t.Context(), []job.Origin{{Dir: true}}, func(_, _ string) {}))
	return d
}
