package door

import (
	"fmt"
	"os"
	"runtime"
)

// pathOf returns a path to a directory that the parent has handed over. It is valid while the directory stays open.
// The directory's real path would not do, since the door's account may be unable to enter the state directory.
func pathOf(dir *os.File, realPath string) string {
	if runtime.GOOS == "linux" {
		return fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
	}
	return realPath
}
