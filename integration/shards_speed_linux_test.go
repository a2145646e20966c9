package integration

import (
	"os"
	"testing"
	"time"

	"haul/internal/lab"
)

// BenchmarkShards pushes a simulation's dump with one process over one link, and
// with four shards that each have a link and a server of their own. With -short it has
// a tenth of the data and of the rate, which takes as long and needs little of the processors.
func BenchmarkShards(b *testing.B) {
	workload, err := lab.ParseWorkload("mif")
	must(b, err)
	source, dest, config := tempDir(b), tempDir(b), lab.Config{RTT: 100 * time.Millisecond, Mbit: 200}
	_, size := workload.Size()
	if testing.Short() {
		config.Mbit, size = config.Mbit/10, size/10
		write(b, source+"/data/file", randomBytes(1, int(size)))
	} else {
		must(b, workload.Write(b.Context(), source+"/data"))
	}
	var links []*link
	for range shardCount {
		l := push.across(b, lab.Start(b, config), source, dest)
		l.from, l.to = l.from+"data", l.to+"data"
		links = append(links, l)
	}
	rate := func(copyAll func()) float64 {
		must(b, os.RemoveAll(dest+"/data"))
		started := time.Now()
		copyAll()
		took := time.Since(started)
		wantMirror(b, source+"/data", dest+"/data")
		return float64(size) * 8 / 1e6 / took.Seconds()
	}
	for b.Loop() {
		one := rate(func() { links[0].sync().want(0) })
		four := rate(func() { together(0, func(index int) *process { return links[index].startShard(index, shardCount) }) })
		b.ReportMetric(one, "Mb/s-one")
		b.ReportMetric(four, "Mb/s-four")
		b.ReportMetric(four/one, "ratio")
	}
}
