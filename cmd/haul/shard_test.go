package main

import (
	"strings"
	"testing"

	"haul/internal/run"
)

func TestAutoAsksTheInnermostLauncher(t *testing.T) {
	const allocation = "SLURM_JOB_ID=77 SLURM_NTASKS=8 SLURM_PROCID=0 SLURMD_NODENAME=n1 "
	for environment, want := range map[string]*run.Shard{
		allocation + "SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=2":                           {Index: 2, Count: 4, Job: "slurm-77.3"},
		allocation + "SLURM_STEP_ID=0 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 PMIX_NAMESPACE=99": {Index: 5, Count: 6, Job: "slurm-77.mpi-99"},
		"PMI_RANK=1 PMI_SIZE=2 PBS_JOBID=12.head":                                                      {Index: 1, Count: 2, Job: "pmi-12.head"},
		"PMI_RANK=1 PMI_SIZE=2": {Index: 1, Count: 2},
		// A batch script and an interactive shell are one process, whatever their allocation holds.
		allocation:                              nil,
		allocation + "SLURM_STEP_ID=4294967290": nil,
		"PMI_RANK=1":                            nil,
		"":                                      nil,
	} {
		variables := make(map[string]string)
		for variable := range strings.FieldsSeq(environment) {
			name, value, _ := strings.Cut(variable, "=")
			variables[name] = value
		}
		got, err := launchedShard(func(name string) string { return variables[name] })
		if (want == nil) != (err != nil) || want != nil && *got != *want {
			t.Errorf("%s: got %+v, %v, want %+v", environment, got, err, want)
		}
	}
}
