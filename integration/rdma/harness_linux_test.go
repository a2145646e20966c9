package rdma

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"haul/internal/lab/check"
	"haul/internal/lab/guest"
)

// guests are booted for the first test that needs them, and shared. No test runs in parallel.
var guests struct {
	*guest.Pair
	failure error
}

func TestMain(m *testing.M) {
	m.Run()
	if guests.Pair != nil {
		guests.Close()
	}
}

// site is the guests as one test has them.
type site struct {
	*guest.Pair
	tb             testing.TB
	client, server *guest.Guest
	// serving is the server's process, once serve has run.
	serving *guest.Process
	jobs    int
}

func newSite(tb testing.TB, link guest.Link) *site {
	tb.Helper()
	guest.Need(tb)
	if guests.Pair == nil && guests.failure == nil {
		guests.Pair, guests.failure = guest.Boot(
			guest.Program{Name: "haul", Package: "haul/cmd/haul"},
			guest.Program{Name: "check-hardware", Package: "haul/perf/hardware"},
			guest.Program{Name: "transport.test", Package: "haul/internal/transport", Test: true},
			guest.Program{Name: "zerocopy.test", Package: "haul/zerocopy", Test: true},
			guest.Program{Name: "lacking.so", CSource: "testdata/lacking.c"},
			guest.Program{Name: "rdma.test", Package: "haul/integration/rdma", Test: true},
		)
	}
	check.Must(tb, guests.failure)
	guests.Reset(tb, link)
	return &site{Pair: guests.Pair, tb: tb, client: guests.A, server: guests.B}
}

// asRoot and asNobody begin a command line that runs haul.
const asRoot = "exec haul"

func asNobody(lockedKiB int) string {
	return fmt.Sprintf(`ulimit -l %d; exec su nobody -c 'exec /sbin/haul "$@"' -- sh`, lockedKiB)
}

// serve offers the server's /tmp/data, and gives the client its token.
func (s *site) serve(haul, flags string) {
	s.tb.Helper()
	s.server.Run(s.tb, "mkdir -p /tmp/data; chmod 777 /tmp/data; rm -f /tmp/banner")
	s.serving = s.server.Start(s.tb, "%s serve /tmp/data --token-file /tmp/token %s >/tmp/banner", haul, flags)
	token := s.server.Run(s.tb, "until [ -s /tmp/banner ]; do kill -0 %d; sleep 0.1; done; cat /tmp/token", s.serving.PID)
	s.client.Run(s.tb, "echo '%s' >/tmp/token; mkdir -p /tmp/data; chmod 777 /tmp/data", token)
	serving := s.serving
	s.tb.Cleanup(func() {
		if log := serving.Kill().Stderr; s.tb.Failed() || strings.Contains(log, "panic") {
			s.tb.Errorf("the server's log:\n%s", log)
		}
	})
}

type direction string

const push, pull direction = "push", "pull"

// ends returns the guests that send and receive.
func (s *site) ends(d direction) (from, to *guest.Guest) {
	if d == push {
		return s.client, s.server
	}
	return s.server, s.client
}

// fill gives the sender a directory with one large file and so many small ones.
func (s *site) fill(d direction, largeMiB, small int) {
	s.tb.Helper()
	from, _ := s.ends(d)
	from.Run(s.tb, `mkdir -p /tmp/data/%s; cd /tmp/data/%[1]s
		dd if=/dev/urandom of=large bs=1M count=%d iflag=fullblock
		for i in $(seq %d); do printf "%%$((i * 37))d" $RANDOM >small$i; done`, d, largeMiB, small)
}

// job is a copy of what fill made.
type job struct {
	*site
	process   *guest.Process
	direction direction
	dest      string

	// These are set by wait.
	guest.Result
	summary line
	lines   []line
}

// line is any object that --json prints.
type line struct {
	Type, Message, Cause, Transport string
	Bytes, Lanes                    int
	Seconds                         float64
	// These are doctor's and perf's.
	End, Topic, Advice, Direction string
	Works                         bool
	Rate                          int `json:"bytes_per_second"`
	Push                          *line
}

func (s *site) start(haul string, d direction, flags string) *job {
	s.tb.Helper()
	s.jobs++
	j := &job{site: s, direction: d, dest: fmt.Sprint("copy", s.jobs)}
	from, to := "/tmp/data", "haul://"+s.server.Address
	if d == pull {
		from, to = to, from
	}
	j.process = s.client.Start(s.tb, "export HAUL_TOKEN=$(cat /tmp/token); %s sync -v --json %s %s/%s %s/%s", haul, flags, from, d, to, j.dest)
	return j
}

func (s *site) copy(d direction, flags string) *job {
	s.tb.Helper()
	return s.start(asRoot, d, flags)
}

// exits waits for the job, and checks its exit status.
func (j *job) exits(status int) *job {
	j.tb.Helper()
	j.Result = j.process.Wait()
	for text := range strings.Lines(j.Stdout) {
		j.summary = line{}
		check.Must(j.tb, json.Unmarshal([]byte(text), &j.summary))
		j.lines = append(j.lines, j.summary)
	}
	if j.Status != status {
		j.tb.Fatalf("exit status %d, want %d\n%s", j.Status, status, j)
	}
	return j
}

func (j *job) String() string { return j.Stdout + j.Stderr }

// succeeds waits for the job, and compares the copy with its source.
func (j *job) succeeds() *job {
	j.tb.Helper()
	j.exits(0)
	const sum = "cd /tmp/data/%s; md5sum *"
	from, to := j.ends(j.direction)
	source := from.Start(j.tb, sum, j.direction)
	if got, want := to.Run(j.tb, sum+"; rm -r ../%[1]s", j.dest), strings.TrimSpace(source.Wait().Stdout); got != want {
		j.tb.Fatalf("the copy has\n%s\nand its source\n%s", got, want)
	}
	return j
}

// over checks which transport carried most.
func (j *job) over(transport string) *job {
	j.tb.Helper()
	if j.summary.Transport != transport {
		j.tb.Errorf("the transport is %q, want %q\n%s", j.summary.Transport, transport, j)
	}
	return j
}

// says checks that one line of that type has all the words.
func (j *job) says(kind string, words ...string) *job {
	j.tb.Helper()
	if !slices.ContainsFunc(j.lines, func(l line) bool {
		return l.Type == kind && !slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(l.Message+l.Cause, w) })
	}) {
		j.tb.Errorf("no %s line has %q\n%s", kind, words, j)
	}
	return j
}

func (s *site) number(g *guest.Guest, format string, args ...any) int {
	s.tb.Helper()
	n, err := strconv.Atoi(g.Run(s.tb, format, args...))
	check.Must(s.tb, err)
	return n
}

const counters = "/sys/class/infiniband/" + guest.Device + "/ports/1/hw_counters/"

// counter is one of the RDMA device's, which newSite has set to zero.
func (s *site) counter(g *guest.Guest, name string) int {
	s.tb.Helper()
	return s.number(g, "cat %s", counters+name)
}
