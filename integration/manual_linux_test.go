package integration

import (
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// TestTutorial types the tutorial's commands, and compares their output with the page.
func TestTutorial(t *testing.T) {
	t.Parallel()
	r := newManualReader(t, readManualPage(t, "tutorial.md"))
	r.followThrough("haul sync haul-demo far")
	r.wantMirror("/here/haul-demo", "/far/haul-demo")
	r.followThrough("--dry-run")
	r.wantNames("/far/haul-demo", "input.txt", "step1")
	r.followThrough("haul sync --delete")
	r.wantMirror("/here/haul-demo", "/far/haul-demo")
	r.followThrough("haul rsync")
	r.wantMirror("/here/haul-demo", "/far/haul-demo")
	r.followThrough("haul ls")
	r.wantMirror("/here/haul-demo", "/far/haul-inbox/haul-demo")
	r.followThrough("haul cp --set haul://")
	wantContents(t, r.path("/here/haul-demo"), r.path("/far/haul-inbox/movie"))
	r.stopServer()
	r.followThrough("haul rm")
	r.followThrough("rm -r haul-demo")
	r.wantNames("/far", ".config", ".local")
	r.wantNames("/here", ".config", ".local")
	r.wantFinished()
}

// recipeChecks has a function for each heading of recipes.md. It makes the files that the recipe starts from,
// follows all its steps, and checks what the recipe promises about the files.
var recipeChecks = map[string]func(*manualReader){
	"A nightly mirror":           checkNightlyMirror,
	"Snapshots":                  checkSnapshots,
	"A shared project directory": checkSharedProject,
	"Retrying failures":          checkRetrying,
	"Draining a burst buffer":    checkDraining,
	"A long transfer":            checkLongTransfer,
	"Tape":                       checkTape,
	"Adding and removing users":  checkUsers,
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	sections := strings.Split(readManualPage(t, "recipes.md"), "\n## ")
	introduction, recipes := sections[0], sections[1:]
	if len(manualSteps(t, introduction)) > 0 || len(recipes) != len(recipeChecks) {
		t.Errorf("the page has steps before its first recipe, or its %d recipes do not match the %d checks", len(recipes), len(recipeChecks))
	}
	for _, recipe := range recipes {
		title, _, _ := strings.Cut(recipe, "\n")
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			check := recipeChecks[title]
			if check == nil {
				t.Fatal("this recipe has no check")
			}
			r := newManualReader(t, recipe)
			r.shell(`cd "$TOP"; cp -a here/.local far; mkdir backup`)
			r.makeResults("/scratch/results")
			check(r)
			r.wantFinished()
		})
	}
}

const firstNotes = "notes\n"

// makeResults dates its files back, so that each later change shows in their times.
func (r *manualReader) makeResults(dir string) {
	r.t.Helper()
	r.save(dir+"/notes.txt", firstNotes)
	r.shell(`cd "$1"; mkdir step1; head -c 1000000 /dev/urandom >step1/field.dat; touch -d 2020-01-01 . * step1/*`, r.path(dir))
}

// setClock decides what date prints in the reader's scripts.
func (r *manualReader) setClock(now string) {
	r.t.Helper()
	r.saveProgram("/tools/date", "#!/bin/sh\nexec /bin/date -d '"+now+"' \"$@\"\n")
}

func checkNightlyMirror(r *manualReader) {
	lab.NeedProgram(r.t, "flock")
	r.setClock("2027-03-01 14:00")
	r.followThrough("mirror --dry-run")
	r.wantNames("/backup")
	r.followThrough("~/bin/mirror")
	r.wantMirror("/scratch/results", "/backup/results")

	r.setClock("2027-03-02 02:30")
	r.shell(`rm "$1"`, r.path("/scratch/results/notes.txt"))
	// While another run has the lock, the script ends silently with 1.
	r.shell(`said=$(flock mirror.lock bin/mirror 2>&1 || echo $?); [ "$said" = 1 ]`)
	r.wantNames("/backup/results", "notes.txt", "step1")
	r.followThrough("mirror -q")
	r.wantMirror("/scratch/results", "/backup/results")
	r.followThrough("haul cp")
	r.wantText("/scratch/results/notes.txt", firstNotes)

	r.followThrough("haul rsync")
	r.wantMirror("/scratch/results", "/backup/results")

	// An empty source must not empty the mirror.
	r.shell(`rm -r "$1"/*; ! bin/mirror`, r.path("/scratch/results"))
	r.wantNames("/backup/results", "notes.txt", "step1")
}

func checkSnapshots(r *manualReader) {
	lab.NeedProgram(r.t, "flock")
	const store = "/backup/snapshots/"
	const first, second, third = "2027-03-01_140000", "2027-03-01_140500", "2027-03-02_023000"
	r.setClock("2027-03-01 14:00")
	r.followThrough("chmod +x")
	r.followThrough("~/bin/snapshot")
	r.wantMirror("/scratch/results", store+first)

	r.setClock("2027-03-01 14:05")
	r.followThrough("~/bin/snapshot")
	r.wantMirror("/scratch/results", store+second)
	r.wantText(store+first+"/notes.txt", firstNotes)

	// A run that fails leaves no snapshot with a date, and the next one finishes its work.
	r.setClock("2027-03-02 02:30")
	r.shell(`echo new >"$1"; chmod 0 "$1"; if bin/snapshot; then exit 1; fi; rm "$1"`, r.path("/scratch/results/unreadable"))
	r.wantNames(store, first, second, "unfinished")
	r.followThrough("snapshot -q")
	r.wantNames(store, first, second, third)
	r.shell(`[ "$1/step1/field.dat" -ef "$2/step1/field.dat" ]`, r.path(store+first), r.path(store+third))

	r.followThrough("haul cp")
	r.wantText("/here/notes.old", firstNotes)
	r.followThrough("haul rm")
	r.wantNames(store, third)
	r.wantMirror("/scratch/results", store+third)
}

func checkSharedProject(r *manualReader) {
	lab.NeedRoot(r.t)
	lab.NeedProgram(r.t, "setfacl")
	group, err := user.LookupGroup("users")
	must(r.t, err)
	gid, err := strconv.ParseUint(group.Gid, 10, 32)
	must(r.t, err)
	r.account.Groups = []uint32{uint32(gid)}
	r.standIns = append(r.standIns, "physics", group.Name)
	r.shell(`mkdir -p "$1"; chmod -R go= "$2"`, r.path("/projects/flow"), r.path("/scratch/results"))

	r.followThrough("setfacl")
	copyStep := r.steps[0]
	r.followThrough("stat -c")
	wantContents(r.t, r.path("/scratch/results"), r.path("/projects/flow/results"))

	// A colleague replaces all the files with the same command, and so gets the same output.
	owner := r.account
	r.shell(`mv "$1" "$1.first"; chmod 777 "${1%/*}" "$TMPDIR"`, r.path("/scratch/results"))
	r.account = &syscall.Credential{Uid: bobID, Gid: bobID, Groups: owner.Groups}
	r.makeResults("/scratch/results")
	r.shell(`touch "$1/notes.txt" "$1/step1/field.dat"`, r.path("/scratch/results"))
	r.steps = append([]manualStep{copyStep}, r.steps...)
	r.followNext()
	wantContents(r.t, r.path("/scratch/results"), r.path("/projects/flow/results"))

	// The repair makes a copy without the flags writable for the others.
	r.shell(`rm -r "$2"; haul sync "$1" "$2"`, r.path("/scratch/results"), r.path("/projects/flow/results"))
	r.followThrough("chmod -R")
	r.account = owner
	r.shell(`cd "$1"; echo more >>notes.txt; : >step1/new; [ "$(stat -c %G step1/new)" = users ]`, r.path("/projects/flow/results"))
}

func checkRetrying(r *manualReader) {
	unreadable := r.path("/scratch/results/step1/field.dat")
	must(r.t, os.Chmod(unreadable, 0o200))
	r.followThrough("cat failed.txt")
	r.wantText("/backup/results/notes.txt", firstNotes)
	r.wantNames("/backup/results/step1")
	r.followThrough("wc -l")
	r.wantMirror("/scratch/results", "/backup/results")

	must(r.t, os.Chmod(unreadable, 0o200))
	r.saveProgram("/tools/sleep", "#!/bin/sh\nchmod u+r '"+unreadable+"'\n")
	r.followThrough("sync-patiently /scratch")
	r.wantMirror("/scratch/results", "/backup/second")
	r.wantNames("/tmp")
}

// simulation writes its second dump only when the first has left the buffer, which shows that the watch drains it.
const simulation = `#!/bin/sh
cd "$1" || exit
exec >run.log
dump() { mkdir "$1"; echo "field $1" >"$1/field.dat"; echo "$1/field.dat" >"$1.visit"; echo "wrote $1"; }
dump step1
while [ -e step1.visit ] || [ -e step1/field.dat ]; do
	kill -0 $PPID || exit
	sleep 0.05
done
dump step2
`

func checkDraining(r *manualReader) {
	r.shell(`mkdir "$TOP/bb"; cp -a "$1" "$2"`, r.path("/scratch/results"), r.path("/bb/run41"))
	r.followThrough("--dry-run")
	r.wantMirror("/scratch/results", "/bb/run41")
	r.followThrough("haul sync")
	wantContents(r.t, r.path("/scratch/results"), r.path("/scratch/run41"))
	r.wantNames("/bb/run41", "step1")
	r.wantNames("/bb/run41/step1")

	r.standIns = append(r.standIns, "--settle 30s", "--settle 100ms")
	r.saveProgram("/here/simulate", simulation)
	r.followThrough("haul ls")
	r.wantText("/scratch/run42/run.log", "wrote step1\nwrote step2\n")
	for _, step := range []string{"step1", "step2"} {
		r.wantText("/scratch/run42/"+step+"/field.dat", "field "+step+"\n")
	}
	r.shell(`grep -q "copied step1/field.dat" drain.log`)
	r.followThrough("haul sync")
	r.wantMirror("/scratch/run42", "/bb/run42")
}

func checkTape(r *manualReader) {
	var tape tapeArchive
	must(r.t, os.Symlink(faultfs.Mount(r.t, tempDir(r.t), tape.faults()), r.path("/archive")))
	r.shell(`cd "$TOP/scratch"; mv results run42; mkdir logs42; echo first >logs42/rank0.log; echo second >logs42/rank1.log`)
	r.followThrough("tar c")
	r.wantNames("/archive", "logs42.tar", "run42", "run42.sha256")

	archived := []string{"logs42.tar", "run42/step1/field.dat"}
	tape.release(archived...)
	r.followThrough("--dry-run")
	r.shell(`haul ls -l -r "$2"; haul du "$2"; haul sync "$1" "$2"`, r.path("/scratch/run42"), r.path("/archive/run42"))
	tape.wantRecalled(r.t)

	r.followThrough("haul sum --check")
	r.wantMirror("/scratch/run42", "/scratch/restored")
	r.followThrough("tar x")
	wantContents(r.t, r.path("/scratch/logs42"), r.path("/scratch/restored/logs42"))
	tape.wantRecalled(r.t, archived...)
}
