package posix

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

func TestAMissingListedNameSaysWhatMayBeWrong(t *testing.T) {
	for list, want := range map[string]string{"a\n": "relative to SRC", "a \n": "ends with a blank", "a%20b\n": `try "a b"`, "b\n": `lists "b"`, "a\rb\r": "carriage return"} {
		selection, err := filter.ReadSelection(strings.NewReader(list), false)
		check.Must(t, err)
		source, err := Local().newSource(&job.Spec{Selected: true, Operands: []job.Operand{{Path: t.TempDir(), Name: "."}}}, selection)
		check.Must(t, err)
		var causes string
		check.Must(t, source.Scan(t.Context(), func(item *storage.Info) error { causes += item.Cause; return nil }))
		if !strings.Contains(causes, want) {
			t.Errorf("%q: %s", list, causes)
		}
		source.Close()
		check.Must(t, selection.Close())
	}
}

func TestAListedDirectoryThatFailedAtFirstIsNotPassedOver(t *testing.T) {
	top := t.TempDir()
	selection, err := filter.ReadSelection(strings.NewReader("a/x\na\n"), false)
	check.Must(t, err)
	defer selection.Close()
	source, err := Local().newSource(&job.Spec{Recursive: true, Operands: []job.Operand{{Path: top, Name: "."}}}, selection)
	check.Must(t, err)
	defer source.Close()
	kinds := make(map[string]job.Kind)
	check.Must(t, source.Scan(t.Context(), func(item *storage.Info) error {
		if kinds[item.Path] = item.Kind; item.Path == "a/x" {
			return os.Mkdir(filepath.Join(top, "a"), 0o755)
		}
		return nil
	}))
	if kind, named := kinds["a"]; !named || kind != job.Unreadable {
		t.Errorf("listed %v", kinds)
	}
}
