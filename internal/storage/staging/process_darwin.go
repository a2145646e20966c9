package staging

import (
	"fmt"

	"golang.org/x/sys/unix"
)

func pidNamespace() string { return "" }

func startTime(pid int) string {
	process, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return ""
	}
	return fmt.Sprint(process.Proc.P_starttime)
}
