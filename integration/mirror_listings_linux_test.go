package integration

import (
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/storage"
)

func TestARerunListsAnUnchangedDirectoryOnce(t *testing.T) {
	t.Parallel()
	source, dest := memoryDir(t), memoryDir(t)
	write(t, source+"/changes/file", []byte("old"))
	write(t, source+"/same/file", []byte("same"))
	write(t, source+"/shrinks/file", []byte("same"))
	l := local.connect(t, direct, source, dest)
	l.sync().want(0)
	write(t, source+"/changes/file", []byte("newer"))
	write(t, dest+"/shrinks/extra", nil)
	time.Sleep(2 * storage.ClockTick(job.Time{Nsec: 1})) // Only then does a directory's time prove that it has not changed.

	same, shrinks := lab.CountListings(t, dest+"/same"), lab.CountListings(t, dest+"/shrinks")
	l.sync("--delete").want(0)
	if got := [2]int{same(), shrinks()}; got != [2]int{1, 1} {
		t.Errorf("the directories were listed %v times", got)
	}
	wantMirror(t, source, dest)
}
