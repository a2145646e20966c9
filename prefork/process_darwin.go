package prefork

import (
	"os"
	"syscall"
)

func executable() string {
	path, _ := os.Executable() // starting it then fails
	return path
}

// A child still ends when its socket closes.
func dieWithParent(*syscall.SysProcAttr) {}

func settleIn() {}
