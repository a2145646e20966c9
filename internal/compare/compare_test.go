package compare

import (
	"testing"

	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/storage"
)

func TestVerdicts(t *testing.T) {
	exact, coarse := job.Time{Sec: 1e9, Nsec: 5}, job.Time{Sec: 1e9}
	for name, c := range map[string]struct {
		spec    job.Spec
		modTime job.Time
		// change is what sets the destination's file apart from a copy that was made long after the file's time.
		change func(*storage.Info)
		want   Verdict
	}{
		"a copy":                        {modTime: exact, want: Same},
		"another size":                  {modTime: exact, change: func(old *storage.Info) { old.Size++ }, want: Different},
		"another time":                  {modTime: exact, change: func(old *storage.Info) { old.ModTime.Nsec++ }, want: Different},
		"checksums are asked for":       {spec: job.Spec{Checksum: true}, modTime: exact, want: Unsure},
		"a verification":                {spec: job.Spec{Mode: job.Verify}, modTime: exact, want: Unsure},
		"a copy that is in doubt":       {modTime: exact, change: func(old *storage.Info) { old.ModTime = TimeOfDoubt(exact) }, want: Unsure},
		"one in doubt and on tape":      {modTime: exact, change: func(old *storage.Info) { old.ModTime, old.Offline = TimeOfDoubt(exact), true }, want: Different},
		"a coarse time, long ago":       {modTime: coarse, want: Same},
		"a coarse time, copied at once": {modTime: coarse, change: func(old *storage.Info) { old.ChangeTime = coarse }, want: Racy},
		"a snapshot has another mode":   {modTime: exact, change: func(old *storage.Info) { old.Links, old.Mode = 2, 0o600 }, want: Different},
	} {
		e := job.Entry{Path: "file", Kind: job.File, Size: 10, ModTime: c.modTime}
		old := &storage.Info{Entry: e, ChangeTime: job.Time{Sec: 2e9}}
		if c.change != nil {
			c.change(old)
		}
		got, err := Judge{Spec: &c.spec, Links: new(hardlink.Table)}.Verdict(t.Context(), &e, old)
		if got != c.want || err != nil {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, c.want)
		}
	}
}
