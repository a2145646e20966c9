package run_test

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/backends"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/run"
	"haul/internal/storage"
)

// fill gives every part of a value something other than zero, and fails the test at a part that is not plain data.
func fill(t *testing.T, name string, v reflect.Value) {
	switch {
	case !v.CanSet():
		t.Errorf("%s is not exported", name)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			fill(t, name+"."+field.Name, value)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, name, v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, name, v.Index(0))
	case v.Kind() == reflect.String:
		v.SetString(name + "\xff")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(len(name)))
	case v.CanUint():
		v.SetUint(uint64(len(name)))
	default:
		t.Errorf("%s is a %v", name, v.Kind())
	}
}

func roundTrip(t *testing.T, j run.Job) (decoded run.Job) {
	encoding, err := cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	check.Must(t, err)
	decoding, err := cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, FieldNameByteString: cbor.FieldNameByteStringAllowed}.DecMode()
	check.Must(t, err)
	data, err := encoding.Marshal(j)
	check.Must(t, err)
	check.Must(t, decoding.Unmarshal(data, &decoded))
	return decoded
}

func TestAJobIsPlainData(t *testing.T) {
	var full run.Job
	fill(t, "Job", reflect.ValueOf(&full).Elem())
	for _, j := range []run.Job{full, {}, {MaxDelete: new(int64)}} {
		if decoded := roundTrip(t, j); !reflect.DeepEqual(decoded, j) {
			t.Errorf("%+v\nhas become\n%+v", j, decoded)
		}
	}
}

// newJob returns a sync between two directories, of which the source has the files a and b.
func newJob(t *testing.T) run.Job {
	t.Chdir(t.TempDir())
	check.Must(t, os.Mkdir("source", 0o755))
	check.Must(t, errors.Join(os.WriteFile("source/a", []byte("1"), 0o644), os.WriteFile("source/b", []byte("2"), 0o644)))
	return run.Job{Mode: job.Sync, Sources: []run.Location{{Path: "source"}}, Dest: run.Location{Path: "dest"}}
}

func wantNames(t *testing.T, dir, want string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check.Must(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	if got := strings.Join(names, " "); got != want {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func TestAStoredJobMovesOnlyItsList(t *testing.T) {
	j, runner := newJob(t), &run.Runner{Backends: backends.All()}
	j.Selected, j.RemoveSourceFiles = true, true
	_, err := runner.Run(t.Context(), roundTrip(t, j), run.Caller{})
	check.Error(t, err, job.ErrUsage, "list")
	wantNames(t, "source", "a b")

	summary, err := runner.Run(t.Context(), roundTrip(t, j), run.Caller{List: strings.NewReader("a\n")})
	if err != nil || summary.Files != 1 || summary.Removed != 1 {
		t.Errorf("%+v, %v", summary, err)
	}
	wantNames(t, "source", "b")
	wantNames(t, "dest", "a")
}

func TestOnlyTheGivenBackendsAreOpened(t *testing.T) {
	j := newJob(t)
	_, err := new(run.Runner).Run(t.Context(), j, run.Caller{})
	check.Error(t, err, job.ErrUsage, "needs a haul server")
	wantNames(t, ".", "source")
}

// lostStorage is a directory whose connection has been given up.
type lostStorage struct {
	storage.Backend
	err    error
	closed *int
}

func (s lostStorage) Err() error         { return s.err }
func (s lostStorage) Amend(*job.Summary) {}
func (s lostStorage) Close()             { *s.closed++ }

func TestABackendsFailureEndsTheJob(t *testing.T) {
	j, table, closed := newJob(t), backends.All(), 0
	table["other"] = func(ctx context.Context, end run.End) (run.Storage, error) {
		local, err := table[run.Local](ctx, end)
		return lostStorage{local, &job.Error{Code: job.ErrConnection, Path: end.At.Host, Cause: "it is gone", Remedy: "try again"}, &closed}, err
	}
	j.Dest.Scheme, j.Dest.Host = "other", "far"
	_, err := (&run.Runner{Backends: table}).Run(t.Context(), j, run.Caller{})
	check.Error(t, err, job.ErrConnection, "far: it is gone")
	if closed != 1 {
		t.Errorf("it was closed %d times", closed)
	}
}

func TestSettingsAreNamedForTheCallerAndUsersTextIsNot(t *testing.T) {
	j := newJob(t)
	j.Mode, j.Sets, j.Members = job.Copy, true, "{Members}"
	err := j.Check()
	check.Error(t, err, job.ErrUsage, `Members has "{Members}"`)
	check.Error(t, job.SettingNames{"Members": "--members"}.Apply(err), job.ErrUsage, `--members has "{Members}"`)
}
