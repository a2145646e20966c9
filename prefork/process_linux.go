package prefork

import (
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable stays this version when an upgrade replaces the file.
func executable() string { return "/proc/self/exe" }

func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// settleIn gives a child its program's name, and keeps its account's other processes out of its memory.
func settleIn() {
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
