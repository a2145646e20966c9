//go:build linux

package faultfs

import (
	"os/exec"
	"strings"
	"testing"
)

func TestChildrenDoNotInheritTheDevice(t *testing.T) {
	t.Parallel()
	Mount(t, t.TempDir(), Faults{})
	open, err := exec.Command("ls", "-l", "/proc/self/fd/").Output()
	if err != nil || strings.Contains(string(open), "/dev/fuse") {
		t.Errorf("a child has open (%v):\n%s", err, open)
	}
}
