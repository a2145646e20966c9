package integration

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"haul/internal/lab"
)

// medians runs two jobs in turn, so that both meet the same machine, and returns each one's median seconds.
func medians(rounds int, first, second func() float64) (ofFirst, ofSecond float64) {
	var firsts, seconds []float64
	for range rounds {
		firsts, seconds = append(firsts, first()), append(seconds, second())
	}
	slices.Sort(firsts)
	slices.Sort(seconds)
	return firsts[rounds/2], seconds[rounds/2]
}

// copier returns a job that pushes source with a command, checks the copy and removes it.
func copier(b *testing.B, l *link, source, dest string, command ...string) func() float64 {
	const name = "copy/"
	return func() float64 {
		seconds := timed(func() { l.run(append(command, l.to+name)...).want(0) })
		wantContents(b, source, filepath.Join(dest, name))
		must(b, os.RemoveAll(filepath.Join(dest, name)))
		return seconds
	}
}

// BenchmarkSetOnWAN moves an HDF5 set of 512 members and 1 GiB, against opaque files of that number and size.
func BenchmarkSetOnWAN(b *testing.B) {
	set, opaque, dest := memoryDir(b), memoryDir(b), memoryDir(b)
	h5py(b, "large", set)
	mif, err := lab.ParseWorkload("mif")
	must(b, err)
	must(b, mif.Write(b.Context(), opaque))
	l := push.across(b, lab.Start(b, wanLink), "", dest)
	asSet, asFiles := medians(3, copier(b, l, set, dest, "cp", "--set", set+"/master.h5"), copier(b, l, opaque, dest, "sync", opaque))
	b.ReportMetric(asSet, "set-s")
	b.ReportMetric(asSet/asFiles, "set/mif")
}

// BenchmarkHDF5ThatIsNoRoot moves 20,000 HDF5 files, each of which might be a root, against opaque ones of their sizes.
func BenchmarkHDF5ThatIsNoRoot(b *testing.B) {
	hdf5, opaque, dest := memoryDir(b), memoryDir(b), memoryDir(b)
	h5py(b, "plain", hdf5, "20000")
	must(b, fs.WalkDir(os.DirFS(hdf5), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			write(b, filepath.Join(opaque, path+".dat"), randomBytes(1, int(info.Size())))
		}
		return err
	}))
	for name, l := range map[string]*link{"local": push.connect(b, direct, "", dest), "wan": push.across(b, lab.Start(b, wanLink), "", dest)} {
		examined, passed := medians(7, copier(b, l, hdf5, dest, "sync", hdf5), copier(b, l, opaque, dest, "sync", opaque))
		b.ReportMetric(examined/passed, name+"-hdf5/opaque")
	}
}

// BenchmarkListSet lists an HDF5 root that links to 100,000 files, and one that links to a tenth as many.
func BenchmarkListSet(b *testing.B) {
	lister := func(members int) func() float64 {
		dir := memoryDir(b)
		h5py(b, "linked", dir, strconv.Itoa(members))
		return func() float64 {
			return timed(func() {
				if lines := len(strings.Fields(printed(b, direct("set", "ls", dir+"/master.h5")))); lines != members+1 {
					b.Fatalf("%d lines for a root with %d members", lines, members)
				}
			})
		}
	}
	large, small := medians(3, lister(100_000), lister(10_000))
	b.ReportMetric(large, "s")
	b.ReportMetric(large/small, "tenfold/base")
}
