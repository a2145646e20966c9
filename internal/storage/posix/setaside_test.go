package posix

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab/check"
)

// crashWhileRemoving leaves a file as a removal does that is killed between its two steps.
func crashWhileRemoving(t *testing.T, path, text string) {
	check.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check.Must(t, os.WriteFile(path, []byte(text), 0o644))
	dir, err := openAt(unix.AT_FDCWD, filepath.Dir(path), searchOnly, 0)
	check.Must(t, err)
	defer closeQuietly(dir)
	_, err = moveAside(dir, filepath.Base(path))
	check.Must(t, err)
}

// namesAndTexts cuts the time off a name with a suffix.
func namesAndTexts(t *testing.T, dir string) (all []string) {
	entries, err := os.ReadDir(dir)
	check.Must(t, err)
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		name, _, _ := strings.Cut(entry.Name(), "~")
		all = append(all, name+"="+string(text))
	}
	return all
}

func TestAFileThatACrashSetAsideGetsItsNameBack(t *testing.T) {
	long, lookAlike := strings.Repeat("n", 255), asidePrefix+"0123456789abcdef-x"
	for name, specFor := range map[string]func(top string) *job.Spec{
		"a tree":       func(top string) *job.Spec { return &job.Spec{Operands: []job.Operand{{Path: top}}} },
		"a named file": func(top string) *job.Spec { return &job.Spec{Operands: []job.Operand{{Path: top + "/deep/plain"}}} },
		"a set whose root has gone": func(top string) *job.Spec {
			return &job.Spec{Sets: &job.Sets{Roots: []string{top + "/gone.visit"}}}
		},
	} {
		top := t.TempDir()
		dir := top + "/deep"
		crashWhileRemoving(t, dir+"/plain", "1")
		crashWhileRemoving(t, dir+"/"+long, "2")
		crashWhileRemoving(t, dir+"/remade", "3")
		check.Must(t, os.WriteFile(dir+"/remade", []byte("4"), 0o644))
		check.Must(t, os.WriteFile(dir+"/"+lookAlike, []byte("5"), 0o644))

		check.Must(t, Local().RestoreRemoved(t.Context(), specFor(top)))
		want := []string{lookAlike + "=5", long + "=2", "plain=1", "remade=4", "remade.=3"}
		if got := namesAndTexts(t, dir); !slices.Equal(got, want) {
			t.Errorf("%s: it holds %q, want %q", name, got, want)
		}
	}
}

func FuzzAsideName(f *testing.F) {
	f.Add("history.log")
	f.Add(asidePrefix + "0123456789abcdef-x")
	f.Fuzz(func(t *testing.T, name string) {
		if got, ok := parseAsideName(newAsideName(name)); !ok || got != name {
			t.Errorf("%q came back as %q, %t", name, got, ok)
		}
		if got, ok := parseAsideName(name); ok && !strings.HasSuffix(name, "-"+got) {
			t.Errorf("%q is taken for %q", name, got)
		}
	})
}
