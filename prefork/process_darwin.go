package prefork

import (
	"os"
	"syscall"
)

func executable() string {
	path, _ := os.Executable() // After an error the path is empty, and the start fails.
	return path
}

// A child still ends when its socket closes.
func dieWithParent(*syscall.SysProcAttr) {}

func initChild() {}
