package posix

import (
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

func TestLocksProveDeathOnlyWhereHostsShareThem(t *testing.T) {
	for mount, want := range map[string]bool{
		"nfs4 host:/x rw,vers=4.2,local_lock=none":     true,
		"nfs host:/x rw,vers=3,local_lock=flock":       true,
		"nfs host:/x rw,vers=3,local_lock=posix":       false,
		"nfs host:/x rw,vers=3,nolock,local_lock=all":  false,
		"lustre 10.0.0.1@tcp:/fs rw,flock,lazystatfs":  true,
		"lustre 10.0.0.1@tcp:/fs rw,localflock,user_x": false,
		"gpfs fs1 rw":                   true,
		"fuse.sshfs host: rw,user_id=0": false,
	} {
		mounts := "20 1 0:5 / /other rw - gpfs fs0 rw\n36 20 0:51 / /mnt rw,noatime shared:1 - " + mount + "\n"
		if got := parseMounts(mounts).sharesLocks("0:51"); got != want {
			t.Errorf("%s: got %v", mount, got)
		}
	}
}

func TestAFileFromAHostWithoutALeaseIsJudgedByItsAge(t *testing.T) {
	const foreign = ".haul-44d8843f6f820d070102030405060708090a0000000b06702c68.part"
	for _, c := range []struct {
		idle     time.Duration
		finished bool
		want     liveness
	}{
		{time.Minute, false, livenessUnknown},
		{time.Hour, false, silent},
		{time.Hour, true, livenessUnknown}, // it may wait for the rest of its set
		{48 * time.Hour, true, dead},
	} {
		item, err := lookAt(beginDest(t, t.TempDir()).tree.top, ".")
		if err != nil {
			t.Fatal(err)
		}
		item.Kind, item.Links, item.ChangeTime = job.File, 1, job.Time{Sec: time.Now().Add(-c.idle).Unix()}
		if !c.finished {
			item.ModTime = item.ChangeTime
		}
		if got := new(owners).livenessOf(nil, foreign, item); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func FuzzLease(f *testing.F) {
	f.Add(staging.NewLease(storage.FileID{}, staging.Lease{Target: 1, Scope: uint32(storageScope)}))
	f.Add("36 20 0:51 / /mnt rw - nfs host:/x rw,local_lock=none\n")
	f.Fuzz(func(t *testing.T, text string) {
		parseMounts(text).sharesLocks("0:51")
		if lease, ok := staging.ParseLease(text); ok {
			if again, _ := staging.ParseLease(staging.NewLease(storage.FileID{}, lease)); again != lease {
				t.Errorf("%v became %v", lease, again)
			}
		}
	})
}
