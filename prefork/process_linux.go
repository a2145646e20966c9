package prefork

import (
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable returns a path that leads to this version of the program, even after an upgrade has replaced the file.
func executable() string { return "/proc/self/exe" }

func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// initChild gives a child its program's name, and keeps its account's other processes out of its memory.
func initChild() {
	threads, _ := filepath.Glob("/proc/self/task/*/comm")
	for _, thread := range threads {
		_ = os.WriteFile(thread, []byte(filepath.Base(os.Args[0])), 0)
	}
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
