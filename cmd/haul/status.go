package main

import (
	"github.com/spf13/cobra"

	"haul/internal/ui"
	"haul/server"
)

func newStatusCommand() *cobra.Command {
	var (
		o      server.Options
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a server's running jobs and workers",
		Long:  "Ask the server on this host that was started with the same --config or --token-file.",
		Example: `  haul status
  haul status --config /etc/haul/haul.toml --json`,
		Args: operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := server.ReadStatus(cmd.Context(), o)
			if err != nil {
				return explain(cmd.Context(), err)
			}
			for _, status := range all {
				ui.PrintStatus(cmd.OutOrStdout(), status, asJSON)
			}
			return nil
		},
	}
	addServerFlags(cmd, &o)
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON object for each server")
	return cmd
}
