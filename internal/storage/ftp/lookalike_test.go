package ftp

import (
	"slices"
	"strings"
	"testing"

	"haul/internal/job"
)

func TestLookalikes(t *testing.T) {
	var names lookalikes
	defer names.close()
	for _, name := range []string{"data_", "Readme", "caf\u00e9", "output_0001", "alone"} {
		if err := names.add("dir", name); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]resemblance{
		"alone":           {},
		"output_0002":     {},
		"data ":           {byLetters: true},
		"README":          {byCase: true, byLetters: true},
		"cafe\u0301":      {byCase: true},
		"output_0001.md5": {byStart: true},
	} {
		if got, err := names.of("dir", name); got != want || err != nil {
			t.Errorf("%q: got %+v, %v, want %+v", name, got, err, want)
		}
		if got, _ := names.of("other", name); got.any() {
			t.Errorf("%q resembles a name in another directory", name)
		}
	}
}

func TestATrialAnswersOnlyForNamesLikeItsOwn(t *testing.T) {
	var tried trials
	tried.record("run 12.dat", job.File, keptAsItIs)
	for name, want := range map[string]verdict{
		"out 3.h5": keptAsItIs, "run ": untried, " run": untried, "Run 1": untried, "run:1": untried, "run 123.dat": untried,
	} {
		if got, _ := tried.lookUp(name, job.File); got != want {
			t.Errorf("%q: got %v, want %v", name, got, want)
		}
	}
	if got, _ := tried.lookUp("run 1", job.Dir); got != untried {
		t.Error("a file's trial answers for a directory")
	}
}

func FuzzVariantsStayInTheirDirectory(f *testing.F) {
	for _, name := range []string{"a ", "K\u212a", "\xe9x\xff", "a.", "İ?"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		for _, variant := range slices.Concat(caseVariants(name), oddVariants(name)) {
			if variant == name || strings.Contains(variant, "/") && !strings.Contains(name, "/") {
				t.Fatalf("%q has the variant %q", name, variant)
			}
		}
	})
}
