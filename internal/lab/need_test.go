package lab

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// verdict records how a test would have ended.
type verdict struct {
	testing.TB
	said string
}

func (v *verdict) Skipf(format string, args ...any) { v.said = "skip: " + fmt.Sprintf(format, args...) }
func (v *verdict) Fatalf(format string, args ...any) {
	v.said = "fail: " + fmt.Sprintf(format, args...)
}

func TestMissingProgramSkipsExceptInCI(t *testing.T) {
	if testing.Short() {
		t.Skip("with -short every need skips")
	}
	const absent = "haul-no-such-program"
	for ci, want := range map[string]string{"": "skip: ", "true": "fail: "} {
		t.Setenv("CI", ci)
		v := &verdict{TB: t}
		NeedProgram(v, os.Args[0])
		if v.said != "" {
			t.Errorf("CI=%q, program present: %s", ci, v.said)
		}
		NeedProgram(v, absent)
		if !strings.HasPrefix(v.said, want) || !strings.Contains(v.said, absent) {
			t.Errorf("CI=%q: got %q, want %q and the program's name", ci, v.said, want)
		}
	}
}
