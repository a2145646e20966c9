package integration

import (
	"os"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

func TestADrainGoesByTheClockOfItsStorage(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		write(t, source+"/output", []byte("its writer has only paused"))
		l := r.connect(t, direct, faultfs.Mount(t, source, faultfs.Faults{ClockLag: 2 * time.Hour}), dest)
		l.sync("--settle", "1h", "--remove-source-files").want(0)
		wantFiles(t, source, "output")
		wantTexts(t, dest)

		job := l.startWatch("--settle", "1s", "--remove-source-files")
		eventually(t, "the file is drained", func() bool {
			_, err := os.Stat(source + "/output")
			return err != nil
		})
		job.endWatch()
		wantTexts(t, dest, "its writer has only paused")
	})
}

// settleAll waits until the files of a directory count as settled for --settle 0, and a later one gets a later time.
func settleAll(t *testing.T, dir string) {
	probe := tempDir(t) + "/probe"
	latest, err := os.Stat(dir)
	must(t, err)
	eventually(t, "the clock has moved on", func() bool {
		write(t, probe, []byte("x"))
		now, err := os.Stat(probe)
		return err == nil && now.ModTime().Sub(latest.ModTime()) > 20*time.Millisecond
	})
}

func TestADrainedSetThatIsWrittenAgainWithItsRootLastIsNeverMixed(t *testing.T) {
	t.Parallel()
	old := map[string]string{"a.visit": "m0\nm1\n", "m0": "old 0", "m1": "old 1"}
	// Each step is written, and then drained. The last has the root.
	for name, steps := range map[string][]map[string]string{
		"all members at once":     {{"m0": "new 0", "m1": "new 1"}, {"a.visit": "m1\nm0\n"}},
		"one member at a time":    {{"m0": "new 0"}, {"m1": "new 1"}, {"a.visit": old["a.visit"]}},
		"a member stays the same": {{"m1": old["m1"]}, {"m0": "new 0"}, {"a.visit": "m1\nm0\n"}},
		"it gains a member":       {{"m0": "new 0", "m1": "new 1", "m2": "new 2"}, {"a.visit": "m0\nm1\nm2\n"}},
		"its root has a new name": {{"m0": "new 0", "m1": "new 1"}, {"b.visit": "m1\nm0\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			drain := func(files map[string]string) {
				for name, text := range files {
					write(t, source+"/"+name, []byte(text))
				}
				settleAll(t, source)
				run(t, direct, "sync", "--settle", "0", "--remove-source-files", source, dest).want(0)
			}
			drain(old)
			for _, step := range steps {
				wantTree(t, dest, old)
				drain(step)
			}
			for _, step := range steps {
				wantTree(t, dest, step)
			}
			wantTexts(t, source)
		})
	}
}

func TestADrainedSetWaitsWhileOneMemberIsStillTheOldOne(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	old := map[string]string{"a.visit": "m0\nm1\n", "m0": "old 0", "m1": "old 1"}
	for _, files := range []map[string]string{old, {"a.visit": "m1\nm0\n", "m0": "new 0"}} {
		for _, name := range []string{"a.visit", "m0", "m1"} { // The root comes first, so m1 is later than it.
			if text, written := files[name]; written {
				write(t, source+"/"+name, []byte(text))
				settleAll(t, source)
			}
		}
		run(t, direct, "sync", "--settle", "0", "--remove-source-files", source, dest).want(0)
		wantTree(t, dest, old)
	}
	wantFiles(t, source, "a.visit", "m0")
}
