package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

var wanLink = lab.Config{RTT: 100 * time.Millisecond, Mbit: 1000}

func timed(run func()) float64 {
	began := time.Now()
	run()
	return time.Since(began).Seconds()
}

// BenchmarkOneSmallFile counts the round trips of a whole command.
func BenchmarkOneSmallFile(b *testing.B) {
	for _, r := range []route{push, pull} {
		source, dest := tempDir(b), tempDir(b)
		write(b, filepath.Join(source, "file"), randomBytes(1, 4000))
		l := r.across(b, lab.Start(b, wanLink), source, dest)
		var seconds []float64
		for i := range 5 {
			seconds = append(seconds, timed(func() { l.run("cp", l.from+"file", l.to+strconv.Itoa(i)).want(0) }))
		}
		slices.Sort(seconds)
		b.ReportMetric(seconds[2]/wanLink.RTT.Seconds(), string(r)+"-round-trips")
	}
}

// BenchmarkSlowLink shares 20 Mb/s, behind a router that can queue 5 s, with a neighbour that measures its round trips.
func BenchmarkSlowLink(b *testing.B) {
	for name, hosts := range map[string]lab.Hosts{"bbr": lab.Tuned, "cubic": lab.StockNoBBR} {
		b.Run(name, func(b *testing.B) {
			const size = 48 << 20
			config := lab.Config{RTT: 100 * time.Millisecond, Mbit: 20, Queue: 5 * time.Second, Hosts: hosts}
			wan, source := lab.Start(b, config), tempDir(b)
			write(b, filepath.Join(source, "file"), randomBytes(1, size))
			l := push.across(b, wan, source, tempDir(b))
			stop := neighbour(b, wan)
			r := l.run("cp", l.from+"file", l.to).want(0)
			trips := stop()
			b.ReportMetric(float64(r.Lanes), "lanes")
			b.ReportMetric(size*8/1e6/r.Seconds, "Mb/s")
			b.ReportMetric(1000*(trips[len(trips)/2]-config.RTT.Seconds()), "median-queue-ms")
			b.ReportMetric(1000*(trips[len(trips)-1]-config.RTT.Seconds()), "longest-queue-ms")
		})
	}
}

// BenchmarkBesideCubic reports the shares of a clean link that a job over UDP and one TCP connection get. They start together.
func BenchmarkBesideCubic(b *testing.B) {
	const size, mbit = 96 << 20, 100
	source := tempDir(b)
	write(b, filepath.Join(source, "file"), randomBytes(1, size))
	for _, queue := range []time.Duration{10 * time.Millisecond, 250 * time.Millisecond} {
		b.Run(fmt.Sprint("queue=", queue), func(b *testing.B) {
			wan := lab.Start(b, lab.Config{RTT: 50 * time.Millisecond, Mbit: mbit, Queue: queue, Hosts: lab.StockNoBBR})
			l := push.across(b, wan, source, tempDir(b))
			stop := bulkFlow(b, wan)
			seconds := l.run("cp", "--transport=udp", l.from+"file", l.to).want(0).Seconds
			b.ReportMetric(float64(stop())*8/1e6/seconds/mbit, "cubic-share")
			b.ReportMetric(size*8/1e6/seconds/mbit, "haul-share")
		})
	}
}

// bulkFlow sends across a WAN until stop, which returns how many bytes have arrived.
func bulkFlow(t testing.TB, wan *lab.WAN) (stop func() int64) {
	near, far := connectAcross(t, wan)
	var both sync.WaitGroup
	var arrived int64
	both.Go(func() { arrived, _ = io.Copy(io.Discard, far) })
	both.Go(func() { _, _ = io.Copy(near, rand.NewChaCha8([32]byte{})) })
	return func() int64 {
		far.Close()
		near.Close()
		both.Wait()
		return arrived
	}
}

func connectAcross(t testing.TB, wan *lab.WAN) (near, far net.Conn) {
	listener, err := wan.B.Listen(7)
	must(t, err)
	defer listener.Close()
	near, err = wan.A.Dial(t.Context(), wan.B.HostPort(7))
	must(t, err)
	far, err = listener.Accept()
	must(t, err)
	return near, far
}

// neighbour echoes a byte across a WAN until stop, which returns the sorted round trips in seconds.
func neighbour(t testing.TB, wan *lab.WAN) (stop func() []float64) {
	near, far := connectAcross(t, wan)
	var both sync.WaitGroup
	var trips []float64
	both.Go(func() { _, _ = io.Copy(far, far) })
	both.Go(func() {
		for one := []byte{0}; ; {
			began := time.Now()
			_, _ = near.Write(one) // reading fails too
			if _, err := near.Read(one); err != nil {
				return
			}
			trips = append(trips, time.Since(began).Seconds())
		}
	})
	return func() []float64 {
		near.Close()
		far.Close()
		both.Wait()
		slices.Sort(trips)
		return trips
	}
}

// BenchmarkBandwidthLimit reports the rate of a whole command over its cap.
func BenchmarkBandwidthLimit(b *testing.B) {
	const size, limit = 256 << 20, 100e6 / 8
	source := tempDir(b)
	write(b, filepath.Join(source, "file"), randomBytes(1, size))
	l := push.across(b, lab.Start(b, wanLink), source, tempDir(b))
	b.ReportMetric(size/l.run("cp", "--bwlimit=100Mbit/s", l.from+"file", l.to).want(0).Seconds/limit, "rate/limit")
}

// BenchmarkSlowStorage copies small files between mounts that take 5 ms for each operation, against cp's serial loop.
func BenchmarkSlowStorage(b *testing.B) {
	slow := faultfs.Faults{Before: func(faultfs.Op, string) syscall.Errno { time.Sleep(5 * time.Millisecond); return 0 }}
	rate := func(files int, move func(source, dest string)) float64 {
		backing := tempDir(b)
		must(b, lab.Small(files).Write(b.Context(), backing))
		source, dest := faultfs.Mount(b, backing, slow), faultfs.Mount(b, tempDir(b), slow)
		return float64(files) / timed(func() { move(source, dest+"/copy") })
	}
	serial := rate(200, func(source, dest string) { printed(b, exec.Command("cp", "-a", source, dest)) })
	haul := rate(4000, func(source, dest string) { run(b, direct, "sync", source, dest).want(0) })
	b.ReportMetric(haul, "files/s")
	b.ReportMetric(haul/serial, "haul/cp")
}

// cachedShare is how much of a file is in the page cache.
func cachedShare(t testing.TB, name string) float64 {
	var resident, size float64
	for i, word := range strings.Fields(printed(t, exec.Command("fincore", "--bytes", "--noheadings", "--output", "RES,SIZE", name))) {
		n, err := strconv.ParseFloat(word, 64)
		must(t, err)
		*[]*float64{&resident, &size}[i] = n
	}
	return resident / size
}

// BenchmarkColdDisk moves 2 GiB from a cold disk and onto one, over a fast link and a slow one. It compares
// each with the slower of the link, from memory to memory, and a plain loop on the disk. $TMPDIR must be that disk.
func BenchmarkColdDisk(b *testing.B) {
	const size = 2 << 30
	disk, memory := tempDir(b), memoryDir(b)
	write(b, memory+"/file", randomBytes(1, size))
	dd := func(operands ...string) float64 {
		return timed(func() { printed(b, exec.Command("dd", append(operands, "bs=4M")...)) })
	}
	chill := func() {
		f, err := os.Open(disk + "/file")
		must(b, err)
		defer f.Close()
		must(b, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
	}
	writing := dd("if="+memory+"/file", "of="+disk+"/file", "conv=fsync")
	chill()
	reading := dd("if="+disk+"/file", "of=/dev/null")
	b.Logf("the disk writes %.0f Mb/s and reads %.0f", size*8/1e6/writing, size*8/1e6/reading)
	for name, config := range map[string]lab.Config{"wan": wanLink, "metro": {RTT: 20 * time.Millisecond, Mbit: 4000}} {
		wan := lab.Start(b, config)
		move := func(source, dest string) (seconds, cached float64) {
			l := push.across(b, wan, source, dest)
			seconds = timed(func() { l.run("cp", l.from+"file", l.to+"copy").want(0) })
			defer func() { must(b, os.Remove(dest+"/copy")) }()
			return seconds, cachedShare(b, dest+"/copy")
		}
		link, _ := move(memory, memory)
		chill()
		fromDisk, _ := move(disk, memory)
		b.ReportMetric(100*cachedShare(b, disk+"/file"), name+"-read-%-cached")
		ontoDisk, cached := move(memory, disk)
		b.ReportMetric(max(link, reading)/fromDisk, name+"-read/best")
		b.ReportMetric(max(link, writing)/ontoDisk, name+"-write/best")
		b.ReportMetric(100*cached, name+"-write-%-cached")
	}
}
