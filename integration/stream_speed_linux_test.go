package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"haul/internal/lab"
)

// BenchmarkStream moves 1 GiB as a file, and then through a pipe from or to cat, which has that same file.
// It reports the stream's share of the file's rate, and the peak memory of both ends.
func BenchmarkStream(b *testing.B) {
	const size, chunk = 1 << 30, 64 << 20
	source := memoryDir(b)
	file, err := os.Create(filepath.Join(source, "file"))
	must(b, err)
	for i := range size / chunk {
		_, err := file.Write(randomBytes(byte(i), chunk))
		must(b, err)
	}
	must(b, file.Close())
	for _, network := range []string{"wan", "loopback"} {
		for _, r := range []route{push, pull} {
			b.Run(network+"/"+string(r), func(b *testing.B) {
				dest := memoryDir(b)
				copied := filepath.Join(dest, "file")
				var seconds [2]float64
				for i, what := range []string{"file", "stream"} {
					var l *link // Each run has a new server, whose peak is then its own.
					if network == "wan" {
						l = r.across(b, lab.Start(b, wanLink), source, dest)
					} else {
						l = r.connect(b, direct, source, dest)
					}
					client, other := l.launch("cp", "-q", l.from+"file", l.to+"file"), exec.Command("true")
					if what == "stream" {
						client, other = pipedCopy(b, l, r, file.Name(), copied)
					}
					var clientPeak float64
					seconds[i] = timed(func() { clientPeak = runPipeline(b, client, other) })
					must(b, exec.Command("cmp", file.Name(), copied).Run())
					must(b, os.Remove(copied))
					b.ReportMetric(size/1e6/seconds[i], what+"-MB/s")
					b.ReportMetric(clientPeak, what+"-client-MiB")
					b.ReportMetric(peakOfTree(b, l.server.cmd.Process.Pid), what+"-server-MiB")
				}
				b.ReportMetric(seconds[0]/seconds[1], "stream/file")
			})
		}
	}
}

// pipedCopy returns the two commands of a copy through a pipe.
func pipedCopy(t testing.TB, l *link, r route, from, to string) (client, cat *exec.Cmd) {
	reader, writer, err := os.Pipe()
	must(t, err)
	if r == push {
		client, cat = l.launch("cp", "-q", "-", l.to+"file"), exec.Command("cat", from)
		client.Stdin, cat.Stdout = reader, writer
	} else {
		client, cat = l.launch("cp", "-q", l.from+"file", "-"), exec.Command("sh", "-c", `exec cat >"$0"`, to)
		client.Stdout, cat.Stdin = writer, reader
	}
	return client, cat
}

// runPipeline runs two commands, and returns the peak memory of the first in MiB.
func runPipeline(t testing.TB, client, other *exec.Cmd) float64 {
	client.Stderr = os.Stderr
	for _, cmd := range []*exec.Cmd{client, other} {
		must(t, cmd.Start())
		for _, end := range []any{cmd.Stdin, cmd.Stdout} {
			if pipe, ok := end.(io.Closer); ok {
				must(t, pipe.Close())
			}
		}
	}
	done := make(chan error, 1)
	go func() { done <- client.Wait() }()
	// The peak that wait reports includes the memory of this process, from before the exec.
	var peak float64
	eventually(t, "the client ends", func() bool {
		peak = max(peak, peakOf(client.Process.Pid))
		return len(done) > 0
	})
	must(t, <-done)
	must(t, other.Wait())
	return peak
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+)`)

// peakOf returns the most memory that a process has had resident, in MiB, or 0 if it has ended.
func peakOf(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := peakMemory.FindSubmatch(status)
	if match == nil {
		return 0
	}
	kiB, _ := strconv.ParseFloat(string(match[1]), 64) // It has only digits.
	return kiB / 1024
}

// peakOfTree is the highest peak among a process and those below it.
func peakOfTree(t testing.TB, pid int) float64 {
	peak := peakOf(pid)
	for _, child := range childrenOf(pid) {
		childID, err := strconv.Atoi(child)
		must(t, err)
		peak = max(peak, peakOfTree(t, childID))
	}
	return peak
}
