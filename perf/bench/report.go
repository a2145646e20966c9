//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

// A report prints each row as soon as it is run.
type report struct {
	w                    io.Writer
	err                  error // of the first write that failed
	rowWidth, moverWidth int
	finished             []rowResult
}

// A rowResult is one mover's figures in one row, kept for comparing rows.
type rowResult struct {
	row   row
	mover mover
	figures
}

// Each of the figures is a median of its own.
type figures struct{ seconds, cpu, clientMiB, serverMiB float64 }

func (r result) figures() figures {
	return figures{
		seconds:   median(r.runs, sample.seconds),
		cpu:       median(r.runs, func(s sample) float64 { return (s.client.CPU + s.server.CPU).Seconds() }),
		clientMiB: median(r.runs, func(s sample) float64 { return float64(s.client.Peak) / mib }),
		serverMiB: median(r.runs, func(s sample) float64 { return float64(s.server.Peak) / mib }),
	}
}

func median(runs []sample, of func(sample) float64) float64 {
	values := make([]float64, len(runs))
	for i, s := range runs {
		values[i] = of(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (p *report) printf(format string, args ...any) {
	if p.err == nil {
		_, p.err = fmt.Fprintf(p.w, format, args...)
	}
}

func (p *report) list(rows []row) {
	for _, r := range rows {
		var names []string
		for _, m := range r.movers {
			names = append(names, m.name)
		}
		p.printf("%-20s %s\n", r.name, strings.Join(names, ","))
	}
}

func (p *report) header(runs int, rows []row) {
	p.rowWidth, p.moverWidth = len("row"), len("mover")
	for _, r := range rows {
		p.rowWidth = max(p.rowWidth, len(r.name))
		for _, m := range r.movers {
			p.moverWidth = max(p.moverWidth, len(m.name))
		}
	}
	var host unix.Utsname
	_ = unix.Uname(&host) // it fails only for a bad pointer
	p.printf("Linux %s on %s, %d cores shared by both ends and the link; median of %d.\n",
		unix.ByteSliceToString(host.Release[:]), runtime.GOARCH, runtime.NumCPU(), runs)
	p.printf("Mb/s is file data over the whole command. CPU is both ends; MiB is each end's peak.\n\n")
	p.line("row", "mover", "seconds    Mb/s   CPU s  client MiB  server MiB  haul's speed over this peer's")
}

func (p *report) line(row, mover, rest string) {
	p.printf("%-*s  %-*s  %s\n", p.rowWidth, row, p.moverWidth, mover, strings.TrimRight(rest, " "))
}

func (p *report) row(r row, results []result, limit time.Duration) {
	_, bytes := r.workload.Size()
	mbit := float64(bytes) * 8 / 1e6
	for _, res := range results {
		var text string
		switch {
		case errors.Is(res.err, errOverCap):
			text = fmt.Sprintf("%-47s  %s", fmt.Sprintf("over the cap of %v, so under %.0f Mb/s", limit, mbit/limit.Seconds()),
				ratios(results, res.mover, limit.Seconds(), ">"))
		case res.err != nil:
			text = "FAILED: " + strings.ReplaceAll(res.err.Error(), "\n", "; ")
		default:
			f := res.figures()
			serverMiB := "-"
			if !r.link.absent {
				serverMiB = fmt.Sprintf("%.0f", f.serverMiB)
			}
			text = fmt.Sprintf("%7.2f %7.0f %7.2f %11.0f %11s  %s", f.seconds, mbit/f.seconds, f.cpu, f.clientMiB, serverMiB,
				ratios(results, res.mover, f.seconds, ""))
			p.finished = append(p.finished, rowResult{r, res.mover, f})
		}
		p.line(r.name, res.mover.name, text)
	}
}

// ratios says how many times faster than a peer, or than the second binary, each haul of the row was.
func ratios(results []result, peer mover, peerSeconds float64, prefix string) string {
	var parts []string
	for _, res := range results {
		if !peer.isUnderTest() && res.mover.isUnderTest() && res.err == nil {
			text := fmt.Sprintf("%s%.2fx", prefix, peerSeconds/res.figures().seconds)
			if res.mover.name != "haul" {
				text += " (" + res.mover.name + ")"
			}
			parts = append(parts, text)
		}
	}
	return strings.Join(parts, ", ")
}

// scaling compares each small:COUNT row with the same row at the standard count.
func (p *report) scaling() {
	gap := "\n"
	for _, other := range p.finished {
		baseName := strings.Replace(other.row.name, "/"+other.row.workload.String(), "/small", 1)
		if !strings.Contains(other.row.name, "/small:") || baseName == other.row.name {
			continue
		}
		for _, base := range p.finished {
			if base.row.name != baseName || base.mover.name != other.mover.name {
				continue
			}
			files, _ := other.row.workload.Size()
			baseFiles, _ := base.row.workload.Size()
			p.printf("%s%s, %s against %s: %.1fx the files in %.1fx the time, with %.1fx the client's memory",
				gap, other.mover.name, other.row.name, baseName, float64(files)/float64(baseFiles),
				other.seconds/base.seconds, other.clientMiB/base.clientMiB)
			if !other.row.link.absent {
				p.printf(" and %.1fx the server's", other.serverMiB/base.serverMiB)
			}
			p.printf("\n")
			gap = ""
		}
	}
}
