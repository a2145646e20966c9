//go:build !nordma

package perf

import (
	"bufio"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/Mellanox/rdmamap"
	"github.com/ebitengine/purego"

	"haul/client"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/negotiate"
	"haul/pipeline"
	"haul/server"
)

const (
	standInDevice = "standin0"
	// standInVariable names the stand-in's directory to the process that is to be the server.
	standInVariable = "HAUL_STAND_IN"
)

// BenchmarkHaulsShare measures what a job over RC costs haul itself, beside the same job over TCP on loopback.
// It says nothing about a card, for which testdata/standin stands in. All above libibverbs is the real code.
//
// The job is that of `haul perf`. The client is this process and the server another, so each end has its own
// processor time.
func BenchmarkHaulsShare(b *testing.B) {
	if dir := os.Getenv(standInVariable); dir != "" {
		serveOverStandIn(b, dir)
		return
	}
	dir := startStandIn(b)
	useStandIn(b, dir)
	for _, blockSize := range []int{pipeline.Payload, 4 << 10} {
		for _, sealing := range []string{"sealed", "clear"} {
			for _, transport := range []string{negotiate.RDMA, negotiate.TCP} {
				b.Run(fmt.Sprintf("%dKiB/%s/%s", blockSize>>10, sealing, transport), func(b *testing.B) {
					measureShare(b, dir, Link{Transport: transport, BlockSize: blockSize, Push: true}, sealing == "clear")
				})
			}
		}
	}
}

func measureShare(b *testing.B, dir string, want Link, clearData bool) {
	serve := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkHaulsShare$")
	serve.Env = append(os.Environ(), standInVariable+"="+dir, fmt.Sprint("GOMAXPROCS=", runtime.GOMAXPROCS(0)))
	address := start(b, serve)
	credentials := client.Credentials{TokenFiles: []string{filepath.Join(dir, "token")}}
	p, err := newPeer(client.Location{Host: address}, Options{Credentials: credentials, Clear: clearData, RDMADevice: standInDevice})
	check.Must(b, err)
	defer p.close()
	got, err := p.stream(b.Context(), want, DefaultDuration)
	check.Must(b, err)
	blocksInAGB := 1e9 / float64(want.BlockSize)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(got.BytesPerSecond/float64(want.BlockSize), "blocks/s")
	b.ReportMetric(got.ClientCPU, "sender-cpu-s/GB")
	b.ReportMetric(got.ServerCPU, "receiver-cpu-s/GB")
	b.ReportMetric(blocksInAGB/got.ClientCPU, "sender-blocks/cpu-s")
	b.ReportMetric(blocksInAGB/got.ServerCPU, "receiver-blocks/cpu-s")
}

// serveOverStandIn prints the server's address, and serves until the process is killed.
func serveOverStandIn(b *testing.B, dir string) {
	useStandIn(b, dir)
	srv, err := server.Listen(server.Options{
		Dir: filepath.Join(dir, "sysfs"), Listen: "127.0.0.1:0", TokenFile: filepath.Join(dir, "token"),
		AllowClear: true, QUICPorts: "none", RDMADevice: standInDevice,
	})
	check.Must(b, err)
	fmt.Println(srv.Addr())
	check.Must(b, srv.Serve(context.Background()))
}

// startStandIn builds the stand-in and starts its card. It returns the directory for useStandIn.
func startStandIn(b *testing.B) string {
	lab.NeedProgram(b, "gcc")
	lab.NeedFile(b, "/usr/include/infiniband/verbs.h")
	dir := b.TempDir()
	for source, flags := range map[string][]string{"card": nil, "library": {"-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1"}} {
		flags = append(flags, "-O2", "-Wall", fmt.Sprintf("-DFABRIC=%q", dir), fmt.Sprintf("-DDEVICE=%q", standInDevice))
		out, err := exec.Command("gcc", append(flags, "-o", filepath.Join(dir, source), "testdata/standin/"+source+".c")...).CombinedOutput()
		if err != nil {
			b.Fatalf("%v\n%s", err, out)
		}
	}
	for name, text := range map[string]string{
		"link_layer": "Ethernet", "state": "4: ACTIVE", "rate": "100 Gb/sec (4X EDR)",
		"gids/0": netip.MustParseAddr("::ffff:127.0.0.1").StringExpanded(), "gid_attrs/types/0": "RoCE v2",
	} {
		path := filepath.Join(dir, "devices", standInDevice, "ports", "1", name)
		check.Must(b, os.MkdirAll(filepath.Dir(path), 0o755))
		check.Must(b, os.WriteFile(path, []byte(text), 0o644))
	}
	// The kernel's list of devices holds links to their directories.
	check.Must(b, os.Mkdir(filepath.Join(dir, "sysfs"), 0o755))
	check.Must(b, os.Symlink(filepath.Join(dir, "devices", standInDevice), filepath.Join(dir, "sysfs", standInDevice)))
	start(b, exec.Command(filepath.Join(dir, "card")))
	return dir
}

// useStandIn has this process find the stand-in's device. The loader later takes the library for libibverbs, by its soname.
func useStandIn(b *testing.B, dir string) {
	_, err := purego.Dlopen(filepath.Join(dir, "library"), purego.RTLD_NOW|purego.RTLD_GLOBAL)
	check.Must(b, err)
	kernels := rdmamap.RdmaClassDir
	b.Cleanup(func() { rdmamap.RdmaClassDir = kernels })
	rdmamap.RdmaClassDir = filepath.Join(dir, "sysfs")
}

// start runs a program until the benchmark ends, and returns the first line that it prints.
func start(b *testing.B, cmd *exec.Cmd) string {
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	check.Must(b, err)
	check.Must(b, cmd.Start())
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check.Must(b, err)
	return strings.TrimSpace(line)
}
