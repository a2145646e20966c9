package main

import (
	"github.com/spf13/cobra"

	"haul/perf"
)

func newDoctorCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:        "doctor [LOC]",
		SuggestFor: []string{"diagnose", "tune"},
		Short:      "Say which settings would make transfers faster",
		Long: `Look at this host's RDMA devices, limits, socket buffers, congestion control and MTU,
and give the setting that would help for each that falls short. It changes nothing.

With LOC, also look at that server, try each transport, and fill the path for a few
seconds to find its bandwidth-delay product. Advice does not change the exit status.`,
		Example: `  # This host, judged for 10 Gbit/s at 100 ms:
  haul doctor

  # Both ends, judged for the path between them:
  haul doctor haul://far.example.org/`,
		Args: operands(0, 1, "at most one operand, LOC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var o perf.Options
			loc, out, err := f.prepareMeasurement(cmd, args, &o)
			if err != nil {
				return err
			}
			diagnosis, err := perf.Diagnose(cmd.Context(), loc, o)
			return reported(out.FinishDoctor(diagnosis, explain(cmd.Context(), err)))
		},
	}
	f.addRDMA(cmd.Flags())
	f.addMeasurement(cmd.Flags())
	return cmd
}
