//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/lab"
)

const serverStartLimit = 15 * time.Second

var errOverCap = errors.New("passed the cap")

// A sample is one run whose copy was found whole.
type sample struct{ client, server usage }

func (s sample) seconds() float64 { return s.client.Elapsed.Seconds() }

// runOnce moves src with one mover, over a new link into a new directory.
func (t *runner) runOnce(ctx context.Context, r row, m mover, src string) (s sample, err error) {
	c := runConfig{row: r, haul: t.haul, src: src, dst: filepath.Join(t.memory, "dst"), scratch: filepath.Join(t.memory, "scratch")}
	if m.old {
		c.haul = t.oldHaul
	}
	if r.disk {
		c.dst = filepath.Join(t.disk, "dst")
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.dst), os.RemoveAll(c.scratch)) }()
	for _, dir := range []string{c.dst, c.scratch} {
		// GridFTP's anonymous user and the /user rows must be able to write.
		if err := errors.Join(os.Mkdir(dir, 0o755), os.Chown(dir, lab.Nobody, lab.Nobody)); err != nil {
			return s, err
		}
	}
	if err := prepareDisk(c); err != nil {
		return s, err
	}
	wan, err := lab.New(r.link.Config)
	if err != nil {
		return s, err
	}
	if r.link.absent {
		s, err = t.copyLocally(ctx, wan.A, c, m)
	} else {
		s, err = t.transfer(ctx, wan, c, m)
	}
	if err = errors.Join(err, wan.Close()); err != nil {
		return s, err
	}
	return s, compareTrees(ctx, src, c.dst)
}

// compareTrees reports differences in names, kinds or contents. It shares no code with haul, whose own verification is under test.
func compareTrees(ctx context.Context, src, dst string) error {
	out, err := exec.CommandContext(ctx, "diff", "--recursive", "--brief", "--no-dereference", "--", src, dst).CombinedOutput()
	if err != nil {
		return fmt.Errorf("comparing the copy with its source: %w: %s", err, lastLines(string(out)))
	}
	return nil
}

// transfer runs the server at site B for as long as the client runs.
func (t *runner) transfer(ctx context.Context, wan *lab.WAN, c runConfig, m mover) (s sample, err error) {
	clientSite, host := wan.A, wan.B.Addr()
	if c.link.loopback {
		clientSite, host = wan.B, netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	c.server = netip.AddrPortFrom(host, m.port)
	// Peers stay root: they choose no congestion control, and sshd lets no one in as nobody.
	server := meterSpec{AsNobody: c.user && m.isHaul()}
	server.Hosts, err = writeHosts(c.scratch, wan)
	if err != nil {
		return s, err
	}
	client := server
	server.Argv, client.Argv, err = m.commands(c, m.flags)
	if err != nil {
		return s, err
	}
	client.Argv = withSync(c, m, client.Argv)
	t.log.Printf("  server: %s\n  client: %s", strings.Join(server.Argv, " "), strings.Join(client.Argv, " "))

	g, ctx := errgroup.WithContext(ctx)
	serving, stopServer := context.WithCancel(ctx)
	defer stopServer()
	g.Go(func() (err error) {
		s.server, err = runMetered(serving, wan.B, server)
		if serving.Err() == nil {
			return fmt.Errorf("the server ended early: %w", errors.Join(err, s.server.failure()))
		}
		return err
	})
	g.Go(func() (err error) {
		defer stopServer()
		starting, cancel := context.WithTimeout(ctx, serverStartLimit)
		defer cancel()
		if err := wan.B.AwaitListener(starting, m.port); err != nil {
			return err
		}
		s.client, err = t.runClient(ctx, clientSite, client)
		return err
	})
	err = g.Wait()
	t.log.Printf("  to the server %+v, back %+v", wan.AToB(), wan.BToA())
	return s, err
}

// copyLocally runs a mover that needs no server.
func (t *runner) copyLocally(ctx context.Context, site *lab.Site, c runConfig, m mover) (s sample, err error) {
	client := meterSpec{Argv: withSync(c, m, m.copyCommand(c, m.flags)), AsNobody: c.user && m.isHaul()}
	t.log.Printf("  client: %s", strings.Join(client.Argv, " "))
	s.client, err = t.runClient(ctx, site, client)
	return s, err
}

// runClient fails unless the client succeeds within the cap.
func (t *runner) runClient(ctx context.Context, site *lab.Site, client meterSpec) (usage, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, t.limit, errOverCap)
	defer cancel()
	u, err := runMetered(ctx, site, client)
	if ctx.Err() != nil {
		return u, context.Cause(ctx)
	} else if err == nil && u.ExitCode != 0 {
		return u, u.failure()
	}
	return u, err
}

// writeHosts writes a hosts file for the sites: they have no DNS, and GridFTP
// fails unless every address has a name.
func writeHosts(dir string, wan *lab.WAN) (string, error) {
	self, err := os.Hostname()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "hosts")
	table := fmt.Sprintf("127.0.0.1 localhost %s\n%s site-a\n%s site-b\n", self, wan.A.Addr(), wan.B.Addr())
	return path, os.WriteFile(path, []byte(table), 0o644)
}

// runMetered runs a program at a site until it ends, or until ctx does.
func runMetered(ctx context.Context, site *lab.Site, spec meterSpec) (u usage, err error) {
	self, err := os.Executable()
	if err != nil {
		return u, err
	}
	arg, err := json.Marshal(spec)
	if err != nil {
		return u, err
	}
	var stdout, stderr bytes.Buffer
	cmd := site.Command(ctx, self, meterArg, string(arg))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 3 * stopGrace
	// A meter that was asked to stop reports as usual, although Run returns an error.
	runErr := cmd.Run()
	if err := json.Unmarshal(stdout.Bytes(), &u); err != nil {
		return u, fmt.Errorf("measuring %s: %w: %s", spec.Argv[0], runErr, lastLines(stderr.String()))
	}
	u.output = stderr.String()
	return u, nil
}

func (u usage) failure() error {
	return fmt.Errorf("exit code %d: %s", u.ExitCode, lastLines(u.output))
}

// lastLines returns the end of a program's output, where the cause usually is.
func lastLines(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return strings.Join(lines[max(0, len(lines)-3):], "; ")
}
