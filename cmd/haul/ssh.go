package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/internal/sshlaunch"
)

// addSSH adds the flags for a location such as host:path.
func (f *clientFlags) addSSH(fs *pflag.FlagSet) {
	o := &f.caller.SSH
	fs.StringVarP(&o.Shell, "rsh", "e", "", "reach host:path with `COMMAND`, such as 'ssh -p 2222' (also $HAUL_RSH)")
	fs.StringVar(&o.RemoteHaul, "remote-haul", "", "run haul there from `PATH` (default: the one in its $PATH, or else in ~/.local/bin)")
	fs.StringVar(&o.Ports, "ports", "", "have it take data on a port in `A-B` (default: any)")
}

func newSSHEndCommand() *cobra.Command {
	return &cobra.Command{
		Use:                sshlaunch.Command,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			// A client that dies must not keep this end from leaving its files fit to resume.
			signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP)
			return sshlaunch.Serve(cmd.Context(), args, os.Stdin, os.Stdout)
		},
	}
}
