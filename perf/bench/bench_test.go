//go:build linux

package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

func TestMain(m *testing.M) {
	runAsMeter()
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantLines(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Errorf("no line matches %s in:\n%s", pattern, output)
		}
	}
}

// bench runs the command with its data in a directory that must end up empty.
func bench(t *testing.T, args ...string) (string, error) {
	t.Helper()
	lab.Start(t, lab.Config{}) // skips where there can be no links
	dir, err := makeOpenDir(os.TempDir())
	check(t, err)
	defer func() { check(t, os.Remove(dir)) }()
	opts, err := parseOptions(append([]string{"-memory", dir, "-runs", "1"}, args...), io.Discard)
	check(t, err)
	var out strings.Builder
	err = run(t.Context(), opts, &out, io.Discard)
	return out.String(), err
}

func TestRacesAPeerBothWays(t *testing.T) {
	lab.NeedProgram(t, "rsync")
	out, err := bench(t, "-movers", "rsync", "2,1000,0/small:50", "local/small:50/pull")
	check(t, err)
	wantLines(t, out, `^2,1000,0/small:50 +rsync +\d`, `^local/small:50/pull +rsync +\d`)
}

func TestIncompleteCopyFails(t *testing.T) {
	lab.NeedProgram(t, "rsync")
	out, err := bench(t, "-movers", "rsync:--exclude=rank000007.dat", "local/small:50")
	if err == nil {
		t.Error("the benchmark succeeded")
	}
	wantLines(t, out, `FAILED: comparing the copy with its source: .*rank000007.dat`)
}

func TestSlowPeerIsCapped(t *testing.T) {
	lab.NeedProgram(t, "rsync")
	out, err := bench(t, "-movers", "rsync", "-cap", "300ms", "0,0.01,0/small:50")
	check(t, err)
	wantLines(t, out, `rsync +over the cap of 300ms`)
}

func TestMissingPeerIsLeftOut(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	rows, err := chooseRows(nil, "^wan/one", "")
	check(t, err)
	var out strings.Builder
	for _, r := range dropMissing(rows, &report{w: &out}) {
		if len(r.movers) != 1 || !r.movers[0].isHaul() {
			t.Errorf("%s keeps %v", r.name, r.movers)
		}
	}
	if strings.Count(out.String(), "gridftp is left out") != 1 {
		t.Errorf("reported:\n%s", &out)
	}
}

func TestRowNames(t *testing.T) {
	_, err := chooseRows(nil, "", "")
	check(t, err)
	r, err := parseRow(rowSpec{"40,2000,0.5-cubic/small:7/pull/user", "haul:--lanes 4"})
	check(t, err)
	want := lab.Config{RTT: 40 * time.Millisecond, Mbit: 2000, Loss: 0.005, Hosts: lab.StockNoBBR}
	if r.link.Config != want || r.workload != lab.Small(7) || !r.pull || !r.user || r.disk || len(r.movers[0].flags) != 2 {
		t.Errorf("got %+v", r)
	}
	for _, args := range []string{
		"wan", "moon/one", "1,2/one", "1,2,100/one", "-- -1,2,0/one", "wan/two", "wan/one/push",
		"copy/one/pull", "-movers cp wan/one", "-movers gridftp copy/one", "-movers scp", "-rows nothing", "-rows (", "-runs 0", "-cap 0s",
	} {
		if _, err := parseOptions(strings.Fields(args), io.Discard); err == nil {
			t.Errorf("%q is accepted", args)
		}
	}
}

func TestReportPrintsMediansAndRatios(t *testing.T) {
	runs := func(peakMiB int64, seconds ...time.Duration) (samples []sample) {
		for _, s := range seconds {
			u := usage{Elapsed: s * time.Second, CPU: time.Second, Peak: peakMiB * mib}
			samples = append(samples, sample{u, u})
		}
		return samples
	}
	rows, err := chooseRows([]string{"wan/one", "wan/small", "wan/small:200000"}, "", "")
	check(t, err)
	var out strings.Builder
	p, m := &report{w: &out}, rows[0].movers
	p.row(rows[0], []result{
		{mover: m[0], runs: runs(30, 50, 10, 9)},
		{mover: m[1], runs: runs(5, 15)},
		{mover: m[2], err: errOverCap},
		{mover: m[3], err: errors.New("broken")},
	}, time.Minute)
	p.row(rows[1], []result{{mover: m[0], runs: runs(20, 2)}}, time.Minute)
	p.row(rows[2], []result{{mover: m[0], runs: runs(30, 22)}}, time.Minute)
	p.scaling()
	wantLines(t, out.String(), `haul +10.00 +859 +2.00 +30 +30$`, `gridftp +15.00 .* 1.50x$`, `rsync +over the cap.* >6.00x$`,
		`rsync-ssh +FAILED: broken$`, `10.0x the files in 11.0x the time, with 1.5x`)
}

func TestCompareFindsEachKindOfDifference(t *testing.T) {
	data := bytes.Repeat([]byte{1}, 512<<10) // whole chunks, so that the length alone can differ
	write := func(name string, data []byte) func(string) error {
		return func(dir string) error { return os.WriteFile(filepath.Join(dir, name), data, 0o644) }
	}
	for name, damage := range map[string]func(dir string) error{
		"last byte":   write("file", append(bytes.Clone(data[1:]), 2)),
		"shorter":     write("file", data[1:]),
		"longer":      write("file", append(bytes.Clone(data), 1)),
		"extra first": write("a", nil),
		"extra last":  write("z", nil),
		"missing":     func(dir string) error { return os.Remove(filepath.Join(dir, "file")) },
	} {
		src, dst := t.TempDir(), t.TempDir()
		for _, top := range []string{src, dst} {
			check(t, os.Mkdir(filepath.Join(top, "sub"), 0o755))
			check(t, write("sub/file", data)(top))
		}
		check(t, compareTrees(t.Context(), src, dst))
		check(t, damage(filepath.Join(dst, "sub")))
		if compareTrees(t.Context(), src, dst) == nil {
			t.Errorf("%s: not noticed", name)
		}
	}
}

func TestMeterCountsTheProgramAndNotItsParent(t *testing.T) {
	w := lab.Start(t, lab.Config{})
	ballast := bytes.Repeat([]byte{1}, 256*mib)
	// The memory is used by an orphan, which outlives the program.
	u, err := runMetered(t.Context(), w.A, meterSpec{
		Argv:     []string{"sh", "-c", "id -u; dd if=/dev/zero of=/dev/null bs=96M count=2 status=none & exit 7"},
		AsNobody: true,
	})
	check(t, err)
	if u.Peak < 96*mib || u.Peak >= int64(len(ballast)) || u.CPU == 0 || u.ExitCode != 7 || u.output != "65534\n" {
		t.Errorf("got %+v", u)
	}
}

func TestChartScalesEachRowByItsFastest(t *testing.T) {
	r, err := parseRow(rowSpec{"wan/one", "haul,rsync"})
	if err != nil {
		t.Fatal(err)
	}
	drawn := string(chart([]rowResult{{r, r.movers[0], figures{seconds: 10}}, {r, r.movers[1], figures{seconds: 20}}}))
	for _, want := range []string{`width="380"`, `width="190"`, ">859 haul<", ">429 rsync<"} {
		if !strings.Contains(drawn, want) {
			t.Errorf("it lacks %s:\n%s", want, drawn)
		}
	}
}
