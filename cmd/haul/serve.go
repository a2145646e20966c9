package main

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"haul/internal/job"
	"haul/server"
)

func newServeCommand() *cobra.Command {
	var (
		o      server.Options
		memory string
	)
	cmd := &cobra.Command{
		Use:   "serve DIR",
		Short: "Serve a directory to haul clients",
		Long: `Serve DIR, and nothing outside it, until SIGINT or SIGTERM. It needs one TCP port,
and also offers QUIC and, where there is a device, RDMA.

The token file is made if it is missing, and reused otherwise. A client needs a copy
of it: it holds the secret, and the fingerprint by which the client knows the server.`,
		Example: `  # Serve on port 4285 of all addresses:
  haul serve /data

  # Offer downloads only, on one address, with a token of its own:
  haul serve /data/public --read-only --listen 192.0.2.7:5000 --token-file public.token`,
		Args: operands(1, 1, "one operand, DIR"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			o.Dir = args[0]
			if o.MemoryBytes, err = parseMemory(memory); err != nil {
				return err
			}
			return serve(cmd, o)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.Listen, "listen", "", "listen on `HOST:PORT`; port 0 picks a free one (default :4285)")
	flags.StringVar(&o.TokenFile, "token-file", "", "keep the token in `FILE` (default: in the user's configuration directory)")
	flags.BoolVar(&o.ReadOnly, "read-only", false, "refuse jobs that write")
	flags.BoolVar(&o.AllowClear, "allow-clear", false, "let clients send and fetch file data unencrypted")
	flags.BoolVar(&o.AllowPrivileged, "allow-privileged", false, "let clients set owners, setuid and setgid bits and privileged attributes")
	flags.StringVar(&o.QUICPorts, "quic-ports", "", "take QUIC on the UDP ports `A-B`, or none (default: eight, from the TCP port's number up)")
	flags.StringArrayVar(&o.Advertise, "advertise", nil, "tell clients to stripe over `HOST[:PORT]` too, another address of this server (repeatable)")
	addRDMADevice(flags, &o.RDMADevice)
	flags.StringVar(&memory, "memory", "512MiB", "use at most `SIZE` for the buffers of all jobs together")
	return cmd
}

func serve(cmd *cobra.Command, o server.Options) error {
	if o.ReadOnly && o.AllowPrivileged {
		return usageError("--allow-privileged does nothing with --read-only", "give only one of them")
	}
	o.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	srv, err := server.Listen(o)
	if err != nil {
		return job.AsError(err)
	}
	hostname, _ := os.Hostname() // the banner copes without one
	fmt.Fprint(cmd.OutOrStdout(), banner{
		dir: absolute(o.Dir), readOnly: o.ReadOnly,
		address: srv.Addr().String(), hostname: hostname,
		tokenFile: absolute(srv.TokenFile()), tokenCreated: srv.TokenCreated(),
	})
	if err := srv.Serve(cmd.Context()); err != nil {
		return job.AsError(err)
	}
	return nil
}

func parseMemory(s string) (int64, error) {
	n, err := humanize.ParseBytes(s)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return 0, usageError(fmt.Sprintf("--memory %q is not a usable size", s), "write one such as 512MiB or 2GiB")
	}
	return int64(n), nil
}

// absolute makes a path good in any working directory, if it can.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
