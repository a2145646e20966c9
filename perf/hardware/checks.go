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
	"regexp"
	"slices"
	"strings"
	"time"

	"haul/negotiate"
)

// stepLimit ends a program that hangs.
const stepLimit = 15 * time.Minute

var (
	rdmaTransports = []string{negotiate.RDMA, negotiate.RDMAUD}
	// measured has TCP for comparison.
	measured = []string{negotiate.RDMA, negotiate.RDMAUD, negotiate.TCP}
)

// checker runs the checks between two prepared nodes.
type checker struct {
	options
	report    *report
	near, far *node
	// url and token are those of the far node's server.
	url, token string
}

// checkNodes prints the report. An error says why there is none.
func checkNodes(ctx context.Context, o options) (passed bool, err error) {
	c := &checker{options: o, near: &node{name: "near node"}, far: &node{name: "far node"}}
	c.far.shell, err = login(ctx, o.host)
	if err != nil {
		return false, err
	}
	c.near.shell, err = localShell()
	if err != nil {
		_ = c.far.close()
		return false, err
	}
	cleanUp := func() error { return errors.Join(c.far.close(), c.near.close()) }
	if err := prepare(ctx, c.near, c.far, o); err != nil {
		_ = cleanUp()
		return false, err
	}
	c.report = &report{out: os.Stdout, private: make(map[string]string)}
	for _, step := range []func(context.Context){c.describeNodes, c.conformance, c.jobs} {
		if ctx.Err() == nil {
			step(ctx)
		}
	}
	err = cleanUp()
	if ctx.Err() != nil {
		return false, errors.New("interrupted")
	}
	c.report.heading("Cleaning up")
	c.report.result("temporary files removed at both nodes", err)
	return c.report.finish(), nil
}

func (c *checker) describeNodes(context.Context) {
	fmt.Fprintln(c.report.out, "haul's check of RDMA between two nodes,", time.Now().UTC().Format(time.DateOnly))
	version, _ := c.far.run("./haul version") // prepare has tried it
	c.report.printf("%s", version)
	for _, n := range []*node{c.near, c.far} {
		label := strings.ToUpper(strings.Fields(n.name)[0])
		c.report.hide(n.address.String(), label+"-ADDRESS")
		c.report.hide(n.dir, "DIR")
		c.report.heading("The " + n.name)
		facts, err := n.run(describe)
		if err != nil {
			c.report.result("describing the "+n.name, err)
		}
		c.report.printf("%s", facts)
	}
}

// command runs one of the programs at the near node. It sees none of the user's settings for haul.
func (c *checker) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(c.programs, program), args...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HAUL_") || strings.HasPrefix(v, "XDG_") })
	cmd.Dir, cmd.Env = c.near.dir, append(inherited, "HOME="+c.near.dir, "TMPDIR="+c.near.dir, "HAUL_TOKEN="+c.token)
	return cmd
}

var testOutcome = regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): \w+/(rdma[\w-]*/\w+)/`)

// conformance runs the tests of internal/transport, with one end of each lane at each node.
func (c *checker) conformance(ctx context.Context) {
	c.report.heading("Conformance of the lanes, in both directions")
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	far, err := login(ctx, c.host)
	if err != nil {
		c.report.result("conformance", errors.New("the second login failed"))
		return
	}
	defer far.close() //nolint:errcheck // the near node's tests report what goes wrong there
	err = far.handOver(fmt.Sprintf("exec %s -node far -address %s -rdma-device %s",
		quote(c.far.dir+"/transport.test"), quote(c.far.address.String()), quote(c.device)))
	if err != nil {
		c.report.result("conformance", err)
		return
	}
	tests := c.command(ctx, "transport.test", "-test.v", "-test.run", c.tests, "-node", "near", "-address", c.near.address.String(), "-rdma-device", c.device)
	tests.ExtraFiles = []*os.File{far.out, far.in}
	output, err := tests.CombinedOutput()
	c.reportTests(string(output), err)
}

// reportTests counts the tests for each kind of lane. A run that has tested no lane has failed.
func (c *checker) reportTests(output string, err error) {
	var kinds []string
	ran, passed := make(map[string]int), make(map[string]int)
	for _, match := range testOutcome.FindAllStringSubmatch(output, -1) {
		outcome, kind := match[1], match[2]
		if ran[kind] == 0 {
			kinds = append(kinds, kind)
		}
		ran[kind]++
		if outcome == "PASS" {
			passed[kind]++
		}
	}
	for _, kind := range kinds {
		c.report.printf("%-15s %d of %d tests passed", kind, passed[kind], ran[kind])
	}
	if err == nil && len(kinds) == 0 {
		err = errors.New("no lane was tested")
	}
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, complaints(output))
	}
	c.report.result("conformance", err)
}

var routineOutput = regexp.MustCompile(`^ *(=== |--- PASS)`)

// complaints returns what the tests have printed about failures. Each line comes once, since one cause may fail them all.
func complaints(output string) string {
	var kept []string
	for text := range strings.Lines(output) {
		if !routineOutput.MatchString(text) && !slices.Contains(kept, text) {
			kept = append(kept, text)
		}
	}
	return strings.Join(kept, "")
}

// jobs runs the checks that need a server.
func (c *checker) jobs(ctx context.Context) {
	if err := c.serve(); err != nil {
		c.report.heading("haul serve")
		c.report.result("starting a server at the far node", err)
		return
	}
	for _, step := range []func(context.Context){c.doctor, c.perf, c.copies} {
		if ctx.Err() == nil {
			step(ctx)
		}
	}
}

// serve starts a server for the far node's empty directory, with a token that lasts as long as that.
func (c *checker) serve() error {
	const script = `./haul serve data --listen %s --token-file token --allow-clear --quic-ports none --rdma-device %s >banner 2>log &
		server=$!
		until grep -qs 'listening on' banner || ! kill -0 $server 2>/dev/null; do sleep 0.1; done
		sed -n 's/.*listening on //p' banner | grep . || { cat log; false; }`
	address, err := c.far.run(fmt.Sprintf(script, quote(netip.AddrPortFrom(c.far.address, 0).String()), quote(c.device)))
	if err != nil {
		return err
	}
	c.url = "haul://" + address + "/"
	c.token, err = c.far.run("cat token")
	if err == nil {
		c.report.hide(c.token, "TOKEN")
	}
	return err
}

// line has the fields that are used of any object that haul prints with --json.
type line struct {
	Type, End, Topic, Message, Advice, Cause, Transport, Direction string
	Works                                                          bool
	Lanes                                                          int
	RoundTrip                                                      float64 `json:"round_trip_seconds"`
	Rate                                                           float64 `json:"bytes_per_second"`
	ClientCPU                                                      float64 `json:"client_cpu_seconds_per_gb"`
	ServerCPU                                                      float64 `json:"server_cpu_seconds_per_gb"`
	LimitedBy                                                      string  `json:"limited_by"`
}

// haul runs a command against the server. It returns what was printed also if the command fails.
func (c *checker) haul(ctx context.Context, args ...string) (lines []line, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	var said strings.Builder
	cmd := c.command(ctx, "haul", append(args, "--json", "--retry-for", "10s", "--rdma-device", c.device)...)
	cmd.Stderr = &said
	output, err := cmd.Output()
	for text := range bytes.Lines(output) {
		var l line
		err = errors.Join(err, json.Unmarshal(text, &l))
		if l.Type == "error" && !strings.Contains(said.String(), l.Cause) {
			said.Write(text)
		}
		lines = append(lines, l)
	}
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, &said)
	}
	return lines, err
}

func (c *checker) doctor(ctx context.Context) {
	c.report.heading("haul doctor (the near node is the client)")
	lines, err := c.haul(ctx, "doctor", c.url)
	for _, l := range lines {
		switch {
		case l.Type == "finding":
			c.report.printf("%s, %s: %s", l.End, l.Topic, l.Message)
			if l.Advice != "" {
				c.report.printf("  advice: %s", l.Advice)
			}
		case l.Type == "summary" && l.Transport != "":
			c.report.printf("The round trip is %.3f ms, and a job takes %s.", l.RoundTrip*1e3, l.Transport)
		}
	}
	for _, transport := range measured {
		err = errors.Join(err, findWorking(lines, "probe", transport, ""))
	}
	c.report.result("doctor finds that "+strings.Join(measured, ", ")+" work", err)
}

// findWorking returns why no line says that a transport has worked, if none does. doctor and perf exit 0 either way.
func findWorking(lines []line, kind, transport, direction string) error {
	name := strings.TrimSpace(transport + " " + direction)
	i := slices.IndexFunc(lines, func(l line) bool { return l.Type == kind && l.Transport == transport && l.Direction == direction })
	if i < 0 {
		return fmt.Errorf("%s was not tried", name)
	}
	if !lines[i].Works && lines[i].Rate == 0 {
		return fmt.Errorf("%s does not work: %s", name, lines[i].Cause)
	}
	return nil
}

func (c *checker) perf(ctx context.Context) {
	c.report.heading("haul perf, from memory to memory (processor seconds for a GB at each node)")
	c.report.printf("%-20s %5s %9s %7s %7s  %s", "", "lanes", "Gb/s", "near", "far", "limited by")
	for _, sealing := range []string{"sealed", "clear"} {
		lines, err := c.haul(ctx, "perf", c.url, "--time", c.duration.String(), fmt.Sprint("--clear=", sealing == "clear"))
		for _, l := range lines {
			if l.Type == "link" && l.Rate > 0 {
				c.report.printf("%-8s %-6s %-4s %5d %9.3f %7.3f %7.3f  %s", l.Transport, sealing, l.Direction, l.Lanes, l.Rate*8/1e9, l.ClientCPU, l.ServerCPU, l.LimitedBy)
			}
		}
		for _, transport := range measured {
			err = errors.Join(err, findWorking(lines, "link", transport, "push"), findWorking(lines, "link", transport, "pull"))
		}
		c.report.result("perf, "+sealing, err)
	}
}
