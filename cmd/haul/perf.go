package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/client"
	"haul/internal/job"
	"haul/internal/ui"
	"haul/perf"
)

func newPerfCommand() *cobra.Command {
	var (
		f clientFlags
		o perf.Options
	)
	cmd := &cobra.Command{
		Use:        "perf LOC",
		SuggestFor: []string{"bench", "speed"},
		Short:      "Measure the link and the storage at both ends",
		Long: `Measure the storage at each end alone, then the link from memory to memory in both
directions over each transport, and say what would limit a real job.

LOC is the directory on the server that a job would use. Each end writes and reads up
to 4 GiB as a job would, in scratch files that have no names and leave nothing behind.
If LOC is a local directory, only its storage is measured.`,
		Example: `  # What would limit a copy from /scratch to the far site?
  haul perf --dir /scratch haul://far.example.org/runs

  # Try TCP for longer, with a range of lane counts and block sizes:
  haul perf --transport tcp --time 10s --sweep haul://far.example.org/`,
		Args: operands(1, 1, "one operand, LOC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			loc, out, err := f.prepareMeasurement(cmd, args, &o)
			switch {
			case err != nil:
				return err
			case o.Duration <= 0:
				return job.Usage("--time is not above zero", "give one such as 3s")
			case loc.Host == "" && (o.Sweep || o.Dir != "" || o.Transport != "" || o.Lanes != 0):
				return job.Usage("LOC is a local directory, so there is no link and no second end", "give haul://host/path, or no flags but --time and --json")
			}
			o.OnLink, o.OnStorage = out.Link, out.Storage
			verdicts, err := perf.Measure(cmd.Context(), loc, o)
			return reported(out.FinishPerf(verdicts, explain(cmd.Context(), err)))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Dir, "dir", "", "measure this host's storage in `DIR` (default: the working directory)")
	addDuration(flags, &o.Duration, "time", perf.DefaultDuration, "let each measurement take about `DURATION`")
	flags.BoolVar(&o.Sweep, "sweep", false, "also push with 1 to 128 lanes, and with smaller blocks")
	f.addLink(flags)
	f.addMeasurement(flags)
	return cmd
}

func (f *clientFlags) addMeasurement(fs *pflag.FlagSet) {
	addDuration(fs, &f.job.RetryFor, "retry-for", perf.DefaultRetryFor, "wait for a busy server for `DURATION` (0 is never)")
	f.addCommon(fs)
}

// prepareMeasurement is what perf and doctor share: it adds the client's flags
// to o, and reads the operand if there is one.
func (f *clientFlags) prepareMeasurement(cmd *cobra.Command, args []string, o *perf.Options) (loc client.Location, out *ui.Measurements, err error) {
	err = f.parse(cmd, args)
	link := &f.job
	if len(link.Sources) > 0 {
		loc = client.Location(link.Sources[0])
	}
	o.Credentials, o.SSH, o.Clear = client.Credentials(f.caller.Credentials), client.SSHOptions(f.caller.SSH), link.Clear
	o.Transport, o.RDMADevice, o.Lanes = link.Transport, link.RDMADevice, link.Lanes
	o.RDMATrafficClass, o.RDMAServiceLevel = link.RDMATrafficClass, link.RDMAServiceLevel
	out = ui.NewMeasurements(f.output(cmd))
	o.RetryFor, o.OnNotice = link.RetryFor, out.Notice
	return loc, out, err
}
