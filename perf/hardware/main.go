// Command hardware checks haul's RDMA between this node and another, which it reaches by ssh, and prints a report.
// `make check-hardware` builds and runs it. It needs haul and transport.test in its own directory.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

// The exit statuses.
const checkFailed, cannotCheck = 1, 2

type options struct {
	host, device, dir, tests string
	// programs is the directory with haul and transport.test.
	programs string
	duration time.Duration
	bytes    uint64
}

func main() {
	o, err := parseOptions()
	passed := false
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		passed, err = checkNodes(ctx, o)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "check-hardware:", err)
		os.Exit(cannotCheck)
	}
	if !passed {
		os.Exit(checkFailed)
	}
}

// hostName has no character that means something to a shell, since ssh's ProxyCommand may put the name before one.
var hostName = regexp.MustCompile(`^[\w:][\w.:@%-]*$`)

func parseOptions() (o options, err error) {
	flag.StringVar(&o.host, "host", "", "the other node, as `[USER@]HOST` on the RDMA network")
	flag.StringVar(&o.device, "device", "", "use `DEVICE[:PORT]` at both nodes (default: the one with the address that ssh has reached)")
	flag.StringVar(&o.dir, "dir", "", "keep temporary files in `DIR` at both nodes (default: $TMPDIR or /tmp)")
	flag.DurationVar(&o.duration, "time", 3*time.Second, "let each measurement take about `DURATION`")
	flag.StringVar(&o.tests, "tests", "/rdma", "run the conformance tests that match `PATTERN`, as go test -run does")
	size := flag.String("size", "256MiB", "copy a file of `SIZE`, with small ones")
	flag.Parse()
	if o.host == "" || flag.NArg() > 0 {
		return o, errors.New("name the other node, as in `make check-hardware HOST=node2-ib0` or `check-hardware -host node2-ib0`")
	}
	if !hostName.MatchString(o.host) {
		return o, fmt.Errorf("%q is not a host; give [USER@]HOST, and put any options for ssh in ~/.ssh/config", o.host)
	}
	o.bytes, err = humanize.ParseBytes(*size)
	if err != nil {
		return o, fmt.Errorf("-size %q is not a size; give one such as 1GiB", *size)
	}
	self, err := os.Executable()
	o.programs = filepath.Dir(self)
	return o, err
}
