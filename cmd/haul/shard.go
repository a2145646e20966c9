package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"haul/internal/job"
	"haul/internal/run"
)

type shardFlags struct{ shard, job string }

func (f *shardFlags) add(fs *pflag.FlagSet) {
	fs.StringVar(&f.shard, "shard", "", "do part `I/N` of the job, counting from 0; auto asks srun or mpirun")
	fs.StringVar(&f.job, "job", "", "with --detach, the job's `NAME`; with --shard, what the shards of one job share (default with auto: the launcher's)")
}

// parse returns nil without --shard.
func (f *shardFlags) parse(fs *pflag.FlagSet, getenv func(string) string) (shard *run.Shard, err error) {
	switch value := strings.TrimSpace(f.shard); {
	case !fs.Changed("shard"):
		return nil, nil
	case strings.EqualFold(value, "auto"):
		shard, err = launchedShard(getenv)
		if err != nil {
			return nil, err
		}
	default:
		index, count, _ := strings.Cut(value, "/")
		shard = shardFrom(index, count)
		if shard == nil {
			return nil, job.Usage(fmt.Sprintf("--shard is %q", f.shard), "give auto, or a number from 0 and the count of shards, such as 0/4")
		}
	}
	if fs.Changed("job") {
		shard.Job = f.job
	}
	return shard, nil
}

func shardFrom(index, count string) *run.Shard {
	i, errIndex := strconv.ParseUint(strings.TrimSpace(index), 10, 31)
	n, errCount := strconv.ParseUint(strings.TrimSpace(count), 10, 31)
	if errIndex != nil || errCount != nil {
		return nil
	}
	return &run.Shard{Index: int(i), Count: int(n)}
}

// launchedShard takes the rank from the innermost launcher. MPI's variables come before Slurm's, because
// an mpirun inside an allocation passes Slurm's on, and they then count its daemons instead of its ranks.
func launchedShard(getenv func(string) string) (*run.Shard, error) {
	// first returns the first of some variables that is set, and its name.
	first := func(names ...string) (value, name string) {
		for _, name := range names {
			if value := getenv(name); value != "" {
				return value, name
			}
		}
		return "", names[0]
	}
	var ranks, sizes, ids []string
	id := func(prefix string, names ...string) {
		if value, _ := first(names...); value != "" {
			ids = append(ids, prefix+value)
		}
	}
	id("slurm-", "SLURM_JOB_ID", "SLURM_JOBID")
	step, _ := first("SLURM_STEP_ID", "SLURM_STEPID")
	// Only a real step has ranks. A batch script has no step, and an interactive shell has one whose number exceeds 31 bits.
	_, notAStep := strconv.ParseUint(step, 10, 31)
	switch {
	case getenv("OMPI_COMM_WORLD_RANK") != "":
		ranks, sizes = []string{"OMPI_COMM_WORLD_RANK"}, []string{"OMPI_COMM_WORLD_SIZE"}
		id("mpi-", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
	case getenv("PMI_RANK") != "":
		ranks, sizes = []string{"PMI_RANK"}, []string{"PMI_SIZE"}
		id("pmi-", "PMI_JOBID", "PMI_KVSNAME", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID")
	case getenv("SLURM_PROCID") != "" && (notAStep == nil || step+getenv("SLURMD_NODENAME") == ""):
		ranks, sizes = []string{"SLURM_PROCID"}, []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}
		id("", "SLURM_STEP_ID", "SLURM_STEPID")
	case getenv("PMIX_RANK") != "":
		ranks, sizes = []string{"PMIX_RANK"}, []string{"PMIX_SIZE", "PMI_SIZE"}
		id("mpi-", "PMIX_NAMESPACE")
	default:
		return nil, job.Usage("--shard auto finds no rank from Slurm, Open MPI or PMI", "start haul with srun or mpirun, or give --shard I/N and --job ID")
	}
	rank, rankName := first(ranks...)
	size, sizeName := first(sizes...)
	shard := shardFrom(rank, size)
	if shard == nil {
		return nil, job.Usage(fmt.Sprintf("--shard auto finds %s=%q and %s=%q, which are no rank and size", rankName, rank, sizeName, size), "give --shard I/N and --job ID")
	}
	shard.Job = strings.Join(ids, ".")
	return shard, nil
}
