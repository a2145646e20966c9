package lab

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
)

// imageSize is the size of a file system that MountImage makes. XFS can be no smaller.
const imageSize = 300 << 20

// MountImage makes a file system of a type, such as "xfs", on a loop device, and returns where it is mounted until the test ends.
func MountImage(tb testing.TB, fsType string, mkfsOptions ...string) (dir string) {
	tb.Helper()
	NeedRoot(tb)
	NeedProgram(tb, "mkfs."+fsType)
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		tb.Skip("this kernel has no loop devices")
	}
	scratch := tb.TempDir()
	image, dir := filepath.Join(scratch, "image"), filepath.Join(scratch, "mounted")
	check.Must(tb, os.Mkdir(dir, 0o755))
	check.Must(tb, os.WriteFile(image, nil, 0o600))
	check.Must(tb, os.Truncate(image, imageSize))
	output, err := exec.Command("mkfs."+fsType, append(mkfsOptions, image)...).CombinedOutput()
	if err != nil {
		tb.Fatalf("mkfs: %v: %s", err, output)
	}
	output, err = exec.Command("mount", "-t", fsType, "-o", "loop", image, dir).CombinedOutput()
	if err != nil && !kernelHas(tb, fsType) { // The attempt has loaded the module, if there is one.
		tb.Skipf("this kernel lacks %s", fsType)
	}
	if err != nil {
		tb.Fatalf("mount: %v: %s", err, output)
	}
	tb.Cleanup(func() { check.Must(tb, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func kernelHas(tb testing.TB, fsType string) bool {
	types, err := os.ReadFile("/proc/filesystems")
	check.Must(tb, err)
	return bytes.Contains(types, []byte("\t"+fsType+"\n"))
}
