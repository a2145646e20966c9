package guest

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"haul/internal/lab"
)

const (
	emulator  = "qemu-system-x86_64"
	libraries = "/usr/lib/x86_64-linux-gnu/"
	driver    = "/etc/libibverbs.d/rxe.driver"
	// Library is where a guest has libibverbs.
	Library = libraries + "libibverbs.so.1"
)

// tools are iproute2's, which a guest has in /sbin. Busybox's own tc knows no netem.
// OpenSSH's are there too.
var tools = []string{"/sbin/tc", "/usr/bin/rdma", "/usr/bin/ssh", "/usr/sbin/sshd"}

//go:embed init.sh
var initScript []byte

// kernelDir is what `make guests` fills.
func kernelDir() string {
	module, _ := exec.Command("go", "env", "GOMOD").Output() // Need names what is then missing
	return filepath.Join(filepath.Dir(string(module)), ".tools", "guest-kernel")
}

// Need skips the test if this host cannot boot guests. Under CI it fails the test instead.
func Need(tb testing.TB) {
	tb.Helper()
	for _, program := range []string{emulator, "busybox", "cpio", "ldd", "gcc"} {
		lab.NeedProgram(tb, program)
	}
	for _, file := range append([]string{Library, driver, "/usr/include/infiniband/verbs.h", filepath.Join(kernelDir(), "vmlinuz")}, tools...) {
		lab.NeedFile(tb, file)
	}
}

// Program is a Go package that is built for the guests' PATH.
type Program struct {
	Name, Package string
	// Test takes the package's test binary.
	Test bool
	// CSource, in place of Package, is the file that a shared library is compiled from.
	CSource string
}

func (p Program) build(root string) error {
	if p.CSource != "" {
		return run(exec.Command("gcc", "-shared", "-fPIC", "-Wall", "-o", filepath.Join(root, "sbin", p.Name), p.CSource))
	}
	args := []string{"build"}
	if p.Test {
		args = []string{"test", "-c", "-vet=off"}
	}
	build := exec.Command("go", append(args, "-ldflags=-s", "-o", filepath.Join(root, "sbin", p.Name), p.Package)...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	return run(build)
}

// buildImage makes the guests' root file system in dir, and returns its archive.
func buildImage(dir string, programs []Program) (archive string, err error) {
	root, archive := filepath.Join(dir, "root"), filepath.Join(dir, "initramfs")
	for _, p := range append([]Program{{Name: "agent", Package: "haul/internal/lab/guest/agent"}}, programs...) {
		if err := p.build(root); err != nil {
			return "", err
		}
	}
	for inGuest, onHost := range hostFiles() {
		content, err := os.ReadFile(onHost)
		if err == nil {
			err = install(filepath.Join(root, inGuest), content)
		}
		if err != nil {
			return "", err
		}
	}
	if err := install(filepath.Join(root, "init"), initScript); err != nil {
		return "", err
	}
	pack := exec.Command("sh", "-ec", `chmod -R a+rX .; find . | cpio --create --format=newc --owner=0:0 >"$0"`, archive)
	pack.Dir = root
	return archive, run(pack)
}

var neededLibrary = regexp.MustCompile(`(/\S+) \(0x`)

// hostFiles maps the path of each file that a guest copies from the host to its path on the host.
func hostFiles() map[string]string {
	busybox, _ := exec.LookPath("busybox")
	files := map[string]string{"/bin/busybox": busybox, driver: driver}
	for _, tool := range tools {
		files["/sbin/"+filepath.Base(tool)] = tool
	}
	// These are loaded at run time, or by Go programs, so ldd does not list them.
	loaded, _ := filepath.Glob(libraries + "libibverbs/librxe-*.so")
	loaded = append(loaded, Library, libraries+"libdl.so.2", libraries+"libpthread.so.0")
	sshdParts, _ := filepath.Glob("/usr/lib/openssh/sshd-*") // OpenSSH has them from 9.8 on
	loaded = append(loaded, sshdParts...)
	for _, library := range loaded {
		files[library] = library
	}
	listing, _ := exec.Command("ldd", append(append(loaded, busybox), tools...)...).Output() // it fails for a static busybox
	for _, match := range neededLibrary.FindAllStringSubmatch(string(listing), -1) {
		if path := match[1]; filepath.Base(path) != filepath.Base(Library) { // one copy, so that a test can take it away
			files[path] = path
		}
	}
	modules, _ := filepath.Glob(filepath.Join(kernelDir(), "modules", "*"))
	for _, module := range modules {
		files["/modules/"+filepath.Base(module)] = module
	}
	return files
}

func install(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o755)
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, bytes.TrimSpace(out))
	}
	return nil
}
