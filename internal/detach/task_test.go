package detach

import (
	"context"
	"encoding/hex"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/queue"
	"haul/internal/run"
)

// storedFields are the names under which tasks hold a run.Job. A stored task needs each of them for ever.
//
// Before you add a field here, decide whether it holds a local path, which jobs.capturer must make absolute, whether a server
// may obey it (checkForServer), whether the job's credentials cover it, and what run.Rehearse does with it.
const storedFields = `Mode Sources Dest Recursive Follow Rules Selected From0 Preserve AllowPrivileged OneFileSystem DeleteExcluded Skip SizeOnly
IgnoreTimes LinkDest Omit Chmod Chown Sets AllowIncomplete Base Members Delete MaxDelete DryRun Checksum Update NoFsync Itemize Settle Watch
RemoveSourceFiles Draining Overwrite BackupDir Relay Clear Compress Transport RDMADevice RDMATrafficClass RDMAServiceLevel Via Bind RetryFor
Delta Lanes BytesPerSecond Shard Relative Dirs MissingFailsAlone NeedsParent RsyncList FirstWins KeepNamedLinks UpdateFilesOnly Continues
StageOnly MustSeeWriters SettleOnlyChanges FollowEvery Backup Umask`

func fieldsOf[T any]() (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		names = append(names, field.Name)
	}
	slices.Sort(names)
	return names
}

func TestEachFieldOfAJobHasBeenConsidered(t *testing.T) {
	if got := fieldsOf[run.Job](); !slices.Equal(got, slices.Sorted(strings.FieldsSeq(storedFields))) {
		t.Errorf("run.Job now has the fields %v; see the comment on storedFields", got)
	}
	if got := fieldsOf[run.Location](); !slices.Equal(got, []string{"Host", "Path", "Scheme", "User"}) {
		t.Errorf("run.Location now has the fields %v, and tasks store all of them by name", got)
	}
}

func serverTask() *Task {
	return &Task{
		Job: &run.Job{
			Mode: job.Sync, Sources: []run.Location{{Host: "a:1", Path: "odd\xff\n"}}, Dest: run.Location{Host: "b:1"},
			Delete: true, MaxDelete: new(int64), Rules: []job.Rule{{Pattern: "*.o"}},
		},
		KeepsManifest: true, OnServer: &OnServer{PeerAddresses: []string{"127.0.0.1:1"}},
	}
}

// storedServerTask is serverTask in the first version of the format.
const storedServerTask = "a4000101a64444657374a464486f737443623a3164506174684064557365724066536368656d6540444d6f6465014552756c657381a102" +
	"432a2e6f4644656c657465f547536f757263657381a464486f737443613a316450617468456f6464ff0a64557365724066536368656d6540494d617844656c6574650003f504" +
	"a102814b3132372e302e302e313a31"

func TestAStoredTaskKeepsItsMeaning(t *testing.T) {
	encoded, err := serverTask().Encode()
	check.Must(t, err)
	if got := hex.EncodeToString(encoded); got != storedServerTask {
		t.Errorf("the task is now encoded as %s", got)
	}
	stored, err := hex.DecodeString(storedServerTask)
	check.Must(t, err)
	decoded, err := DecodeTask(stored)
	check.Must(t, err)
	if !reflect.DeepEqual(decoded, serverTask()) {
		t.Errorf("the stored task is now %+v", decoded.Job)
	}
}

func TestWhatIsUnknownInATaskIsRefused(t *testing.T) {
	source, here := []any{map[string]any{"Path": "/a"}}, map[int]any{}
	for name, stored := range map[string]map[int]any{
		"a version":           {0: 2, 1: map[string]any{"Sources": source}, 5: here},
		"a part":              {0: 1, 1: map[string]any{"Sources": source}, 5: here, 99: true},
		"an option":           {0: 1, 1: map[string]any{"Sources": source, "Shred": true}, 5: here},
		"another letter case": {0: 1, 1: map[string]any{"Sources": source, "delete": true}, 5: here},
		"an inner option":     {0: 1, 1: map[string]any{"Sources": source, "Omit": map[int]any{99: true}}, 5: here},
		"a mode":              {0: 1, 1: map[string]any{"Sources": source, "Mode": 9}, 5: here},
	} {
		t.Run(name, func(t *testing.T) {
			encoded, err := encoding.Marshal(stored)
			check.Must(t, err)
			_, err = DecodeTask(encoded)
			check.Error(t, err, job.ErrUsage, "does not know")
		})
	}
}

func FuzzDecodeTask(f *testing.F) {
	seed, _ := serverTask().Encode()
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		task, err := DecodeTask(data)
		if err != nil {
			return
		}
		task.Describe()
		_ = checkForServer(task, nil)
		encoded, err := task.Encode()
		check.Must(t, err)
		_, err = DecodeTask(encoded)
		check.Must(t, err)
	})
}

func TestAServerRefusesAllThatWouldUseItsOwnHost(t *testing.T) {
	token := auth.Token{}.Encode()
	both := Secrets{{Token: token}, {IsDest: true, Token: token}}
	for name, c := range map[string]struct {
		change  func(*Task)
		secrets Secrets
		says    string
	}{
		"a local source":      {func(t *Task) { t.Job.Sources = append(t.Job.Sources, run.Location{Path: "x"}) }, both, "other than haul://"},
		"a local destination": {func(t *Task) { t.Job.Dest.Host = "" }, both, "other than haul://"},
		"ssh":                 {func(t *Task) { t.Job.Dest.Scheme = run.SSH }, both, "other than haul://"},
		"FTP":                 {func(t *Task) { t.Job.Dest.Scheme = run.FTP }, both, "other than haul://"},
		"a relay":             {func(t *Task) { t.Job.Relay = true }, both, "relays"},
		"via":                 {func(t *Task) { t.Job.Via = []string{"127.0.0.1"} }, both, "addresses"},
		"bind":                {func(t *Task) { t.Job.Bind = []string{"127.0.0.1"} }, both, "addresses"},
		"files and programs":  {func(t *Task) { t.OnServer, t.OnHost = nil, &OnHost{Shell: "true"} }, both, "files or programs"},
		"no end of its own":   {func(*Task) {}, both[1:], "no credential for it"},
		"an empty token":      {func(*Task) {}, Secrets{{}}, "no token"},
	} {
		t.Run(name, func(t *testing.T) {
			task := serverTask()
			c.change(task)
			var s queue.Submission
			s.Task, _ = task.Encode()
			s.Secrets, _ = c.secrets.Encode()
			e := NewServerExecutor("", func(context.Context, netip.Addr) bool { return false })
			accepted, ran := e.Accept(t.Context(), &s), e.Run(t.Context(), queue.Attempt{Task: s.Task, Secrets: s.Secrets})
			for _, err := range []error{accepted, ran.Err} {
				if err == nil || !strings.Contains(err.Error(), c.says) || ran.WaitFor != "" {
					t.Errorf("the error is %v, and the job waits for %q", err, ran.WaitFor)
				}
			}
		})
	}
}

func TestAServerChecksItsPeersAddressesAfterResolvingThem(t *testing.T) {
	task := serverTask()
	task.OnServer.PeerAddresses = []string{"localhost:1"}
	var a queue.Attempt
	a.Task, _ = task.Encode()
	a.Secrets, _ = Secrets{{At: task.Job.Dest, Token: auth.Token{}.Encode()}}.Encode()
	var asked []netip.Addr
	e := NewServerExecutor("", func(_ context.Context, ip netip.Addr) bool {
		asked = append(asked, ip)
		return false
	})
	check.Error(t, e.Renew(t.Context(), a), job.ErrRefused, "not among the peers")
	if len(asked) == 0 || !asked[0].IsLoopback() {
		t.Errorf("the addresses that were checked are %v", asked)
	}
}
