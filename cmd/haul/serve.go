package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/internal/config"
	"haul/internal/job"
	"haul/server"
)

func newServeCommand() *cobra.Command {
	var (
		o                 server.Options
		memory, logFormat string
		check             bool
	)
	cmd := &cobra.Command{
		Use:   "serve {DIR | --config FILE}",
		Short: "Serve a directory, or a site's exports",
		Long: `Serve DIR, and nothing outside it, to haul's clients and to those of FTPS. It needs
one TCP port, and also offers UDP, QUIC and, where there is a device, RDMA.

The token file is made if it is missing, and reused otherwise. A client needs a copy
of it: it holds the secret, and the fingerprint by which the client knows the server.

With --config, all settings come from that file: exports, users, certificates and
limits. SIGHUP reloads it. SIGTERM lets running jobs finish first, and SIGINT does not.`,
		Example: `  # Serve on port 4285 of all addresses:
  haul serve /data

  # Offer downloads only, on one address, with a token of its own:
  haul serve /data/public --read-only --listen 192.0.2.7:5000 --token-file public.token

  # Check a site's settings:
  haul serve --config /etc/haul/haul.toml --check`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if cmd.Flags().Changed("config") {
				return serveSite(cmd, args, o.Config, check)
			} else if check {
				return job.Usage("--check does nothing without --config", "add --config FILE, or leave it out")
			} else if err := operands(1, 1, "one operand, DIR")(cmd, args); err != nil {
				return err
			} else if o.ReadOnly && o.AllowPrivileged {
				return job.Usage("--allow-privileged does nothing with --read-only", "give only one of them")
			}
			o.MemoryBytes, err = config.ParseMemory(memory)
			if err != nil {
				return config.InFlag("--memory", err)
			}
			o.JSONLog, err = config.ParseLogFormat(logFormat)
			if err != nil {
				return config.InFlag("--log-format", err)
			}
			o.Dir = args[0]
			if o.Drain == 0 {
				o.Drain = -1
			}
			return serve(cmd, o)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.Config, "config", "", "take all settings from `FILE`")
	flags.BoolVar(&check, "check", false, "only check that file")
	flags.StringVar(&o.Listen, "listen", "", "listen on `HOST:PORT`; port 0 picks a free one (default :4285)")
	flags.StringVar(&o.TokenFile, "token-file", "", "keep the token in `FILE` (default: in the user's configuration directory)")
	flags.BoolVar(&o.ReadOnly, "read-only", false, "refuse jobs that write")
	flags.BoolVar(&o.AllowClear, "allow-clear", false, "let clients send and fetch file data unencrypted")
	flags.BoolVar(&o.AllowClearFTP, "allow-clear-ftp", false, "let FTP and GridFTP clients log in and move data without TLS")
	flags.BoolVar(&o.AllowUnresumedFTPS, "allow-unresumed-ftps", false, "serve FTPS clients that do not resume TLS on data connections, which others on their host could then take")
	flags.BoolVar(&o.AllowPrivileged, "allow-privileged", false, "let clients set owners, setuid and setgid bits and privileged attributes")
	flags.StringArrayVar(&o.Peers, "peer", nil, "let clients have data exchanged with `HOST`, an address or a network (repeatable)")
	flags.StringVar(&o.QUICPorts, "quic-ports", "", "take the transports udp and quic on the UDP ports `A-B`, or none (default: eight, from the TCP port's number up)")
	flags.StringVar(&o.PassivePorts, "passive-ports", "", "take FTP's data connections on the ports `A-B` (default: any)")
	flags.StringVar(&o.PublicAddress, "public-address", "", "tell FTP clients to send data to `ADDR`, where NAT hides this host")
	flags.StringArrayVar(&o.Advertise, "advertise", nil, "tell clients to stripe over `HOST[:PORT]` too, another address of this server (repeatable)")
	addRDMA(flags, &o.RDMADevice, &o.RDMATrafficClass, &o.RDMAServiceLevel)
	flags.StringVar(&memory, "memory", "1GiB", "use at most `SIZE` for the buffers of all jobs together")
	flags.StringVar(&o.Metrics, "metrics", "", "serve /metrics and /healthz on `HOST:PORT`")
	addDuration(flags, &o.Drain, "drain", server.DefaultDrain, "after SIGTERM, let running jobs go on for up to `DURATION`")
	flags.StringVar(&logFormat, "log-format", "text", "write the log as `FORMAT`: text or json")
	return cmd
}

// withoutKey has the remedies for the flags that a site's file has no key for.
var withoutKey = map[string]string{
	"read-only":        "list the users under each export's read, and none under write",
	"token-file":       "leave it out, and make each user's token with `haul token new --config FILE --user NAME`",
	"allow-privileged": "leave it out, as a site's server keeps no privileged metadata; `haul serve DIR` can",
}

func serveSite(cmd *cobra.Command, args []string, file string, check bool) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != "config" && flag.Name != "check" {
			err = job.Usage("--"+flag.Name+" and --config conflict", cmp.Or(withoutKey[flag.Name], "put that setting into the file"))
		}
	})
	switch {
	case err != nil:
		return err
	case len(args) > 0 || file == "":
		return job.Usage("--config takes a file, and no DIR beside it", "name the directory as an export in the file")
	case !check:
		return serve(cmd, server.Options{Config: file})
	}
	disabled, err := server.Inspect(file)
	for _, why := range disabled {
		fmt.Fprintln(cmd.ErrOrStderr(), "haul: warning:", job.AsError(why))
	}
	if err != nil {
		return err
	}
	verdict := "the settings are good"
	if len(disabled) > 0 {
		verdict = "the settings can be used, with " + english.Plural(len(disabled), "entry", "entries") + " disabled"
	}
	fmt.Fprintln(cmd.OutOrStdout(), job.Printable(file)+": "+verdict)
	return nil
}

func serve(cmd *cobra.Command, o server.Options) error {
	reloads := make(chan os.Signal, 1)
	if o.Config != "" {
		signal.Notify(reloads, syscall.SIGHUP)
		defer signal.Stop(reloads)
	}
	o.Log = cmd.ErrOrStderr()
	srv, err := server.Listen(o)
	if err != nil {
		return err
	}
	if o.Config == "" {
		hostname, _ := os.Hostname() // Without one the banner says localhost.
		fmt.Fprint(cmd.OutOrStdout(), banner{
			dir: config.Absolute(o.Dir), readOnly: o.ReadOnly,
			address: srv.Addr().String(), hostname: hostname,
			tokenFile: config.Absolute(srv.TokenFile()), tokenCreated: srv.TokenCreated(),
		})
	} else {
		fmt.Fprintf(cmd.OutOrStdout(), "Serving the exports of %s, listening on %s\n", job.Printable(config.Absolute(o.Config)), srv.Addr())
	}
	notifySystemd(daemon.SdNotifyReady)

	serving, stop := context.WithCancel(context.WithoutCancel(cmd.Context()))
	var steering sync.WaitGroup
	defer steering.Wait()
	defer stop()
	steering.Go(func() {
		for stopping := cmd.Context().Done(); ; {
			select {
			case <-reloads:
				notifySystemd(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
				_ = srv.Reload() // Reload logs its own failure.
				notifySystemd(daemon.SdNotifyReady)
			case <-stopping:
				notifySystemd(daemon.SdNotifyStopping)
				if errors.Is(context.Cause(cmd.Context()), signalError(syscall.SIGTERM)) {
					srv.Drain()
				} else {
					stop()
				}
				stopping = nil // A reload can still take a right away from a job that is left to finish.
			case <-serving.Done():
				return
			}
		}
	})
	return srv.Serve(serving)
}

// notifySystemd does nothing outside a unit. It ignores a failure, since systemd itself reports a message that does not arrive.
func notifySystemd(state string) { _, _ = daemon.SdNotify(false, state) }
