//go:build linux

// Bench compares haul with the peers that are installed, across emulated links. It checks every byte that arrives, and
// prints each mover's time, rate, CPU seconds and peak memory. It needs root. Run it with -help for the choices.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const help = `usage: bench [flags] [ROW...]

Without a ROW, the standard rows are run; -list shows them.

ROW       LINK/WORKLOAD, then any of
            /pull  the client fetches from the server
            /user  both ends of haul run as an ordinary user
            /disk  the destination is a disk, and each peer is followed by sync
            /cold  the same, and the source is on that disk too, and not cached
LINK      local (loopback), metro (20 ms, 4 Gb/s), wan (100 ms, 1 Gb/s),
          lossy (wan with 0.1% loss), RTT_MS,MBIT,LOSS_PERCENT,
          or copy (no link and no server: a local copy).
          Hosts have BBR and 128 MiB buffers, unless the name ends in
            -stock  cubic and a distribution's buffers
            -cubic  the same, with BBR forbidden
WORKLOAD  one (1 GiB), huge (4 GiB), mif (513 files, 1 GiB),
          small (20,000 files) or small:COUNT
MOVER     haul, haul-clear, gridftp, rsync (its daemon) or rsync-ssh; for a local
          copy, haul or cp. A row leaves out those that do not suit it. Client
          flags may follow a colon, and replace those chosen for GridFTP.

Examples:
  bench -haul bin/haul -rows '^lossy' -runs 1
  bench -haul bin/haul -old /usr/local/bin/haul -rows /cold -runs 5
  bench -haul bin/haul -movers 'haul,haul:--lanes 4,rsync' 40,2000,0.01-stock/mif/pull

Flags:
`

type options struct {
	haul      string
	oldHaul   string
	memoryDir string
	diskDir   string
	runs      int
	limit     time.Duration
	chart     string
	list      bool
	verbose   bool
	rows      []row
}

func main() {
	runAsMeter()
	opts, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	// Gigabytes of data are held in memory, so no ordinary signal may skip the clean-up.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	syscall.Umask(0o022) // servers that drop root must be able to read the workloads
	raisePriority()
	err = run(ctx, opts, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// raisePriority raises the priority of this process, which carries the packets, so that the link keeps time while the
// movers use every core. Meters lower it again.
func raisePriority() {
	const nice = -10
	threads, _ := os.ReadDir("/proc/self/task") // later threads inherit from these
	for _, thread := range threads {
		if tid, err := strconv.Atoi(thread.Name()); err == nil {
			_ = syscall.Setpriority(syscall.PRIO_PROCESS, tid, nice) // if refused, the link is only less punctual
		}
	}
}

func parseOptions(args []string, stderr io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		_, _ = io.WriteString(stderr, help)
		flags.PrintDefaults()
	}
	pattern := flags.String("rows", "", "run only the rows whose names match this `regexp`")
	movers := flags.String("movers", "", "comma-separated `list` of movers, in place of each row's own")
	flags.StringVar(&o.haul, "haul", "haul", "the haul `binary`")
	flags.StringVar(&o.oldHaul, "old", "", "a second haul `binary`, such as a release, that takes its turn after each run of the first")
	flags.StringVar(&o.memoryDir, "memory", "/dev/shm", "`directory` in memory for the workloads and their copies; huge needs 8 GiB")
	flags.StringVar(&o.diskDir, "disk", "/var/tmp", "`directory` on a real disk, for the /disk and /cold rows")
	flags.IntVar(&o.runs, "runs", 3, "runs of each mover, of which the median is printed")
	flags.DurationVar(&o.limit, "cap", 90*time.Second, "give up on a mover whose run takes longer")
	flags.StringVar(&o.chart, "chart", "", "draw the results into this SVG `file`")
	flags.BoolVar(&o.list, "list", false, "print the chosen rows and their movers, and run nothing")
	flags.BoolVar(&o.verbose, "v", false, "report every run and its commands on standard error")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.runs < 1 || o.limit <= 0 {
		return o, errors.New("-runs and -cap must be positive")
	}
	var err error
	o.rows, err = chooseRows(flags.Args(), *pattern, *movers)
	if o.oldHaul != "" {
		for i := range o.rows {
			o.rows[i].movers = withOldHauls(o.rows[i].movers)
		}
	}
	return o, err
}

func run(ctx context.Context, opts options, stdout, stderr io.Writer) (err error) {
	out := &report{w: stdout}
	if opts.list {
		out.list(opts.rows)
		return out.err
	}
	if os.Geteuid() != 0 {
		return errors.New("the emulated links need root; run this with sudo")
	}
	rows := dropMissing(opts.rows, out)
	if len(rows) == 0 {
		return errors.New("none of the chosen movers is installed")
	}
	t, err := newRunner(opts, rows, stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.close()) }()

	out.header(opts.runs, rows)
	failed := 0
	for _, r := range rows {
		results, err := t.runRow(ctx, r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		out.row(r, results, opts.limit)
		for _, res := range results {
			// That a peer is too slow for a link is a result, not a failure.
			if res.err != nil && (res.mover.isUnderTest() || !errors.Is(res.err, errOverCap)) {
				failed++
			}
		}
	}
	out.scaling()
	if opts.chart != "" {
		if err := os.WriteFile(opts.chart, chart(out.finished), 0o644); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of the results above failed", failed)
	}
	return out.err
}
