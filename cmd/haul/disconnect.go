package main

import (
	"github.com/spf13/cobra"

	"haul/server"
)

func newDisconnectCommand() *cobra.Command {
	var o server.Options
	cmd := &cobra.Command{
		Use:        "disconnect SESSION",
		SuggestFor: []string{"kick"},
		Short:      "End a client's session on a server",
		Long: `End the session that "haul status" shows with that id, on the server on this host that was
started with the same --config or --token-file. Its client exits, and its unfinished files are kept.
The user can log in again, unless you also revoke their tokens.`,
		Example: "  haul disconnect --config /etc/haul/haul.toml k4xw7d2m",
		Args:    operands(1, 1, "one operand, SESSION"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return explain(cmd.Context(), server.EndSession(cmd.Context(), o, args[0]))
		},
	}
	addServerFlags(cmd, &o)
	return cmd
}
