package prefork

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// roleVariable tells a child what it is. Its socket is descriptor 3.
const roleVariable = "HAUL_PROCESS"

// Account is a system account.
type Account struct {
	UID, GID uint32
	Groups   []uint32
}

// Run runs this program again, as a child that learns its role and socket from Child, and
// returns when that has ended. It is killed when ctx ends or this process dies. An account
// that is not nil is set at exec, and needs root. Run closes the socket.
func Run(ctx context.Context, role string, socket *os.File, account *Account, stderr io.Writer) error {
	// The kernel kills the child when the thread that started it ends, so the thread must last as long as the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// A file is inherited. Any other writer costs a pipe and a goroutine for each child.
	if wrapper, ok := stderr.(interface{ File() *os.File }); ok {
		stderr = wrapper.File()
	}
	cmd := exec.CommandContext(ctx, executable())
	cmd.Args, cmd.Dir, cmd.Stderr, cmd.ExtraFiles = []string{os.Args[0], role}, "/", stderr, []*os.File{socket}
	cmd.Env = append(environment(account), roleVariable+"="+role)
	// In a process group of its own, the child does not get Ctrl-C. Its parent stops it in good order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if account != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: account.UID, Gid: account.GID, Groups: account.Groups}
	}
	err := cmd.Start()
	socket.Close()
	if err != nil {
		return err
	}
	return cmd.Wait()
}

// environment returns this process's environment, without the variables that are meant for this process alone.
func environment(account *Account) []string {
	temp, err := os.Stat(os.TempDir())
	privateTemp := account != nil && err == nil && temp.Mode()&0o022 == 0 // pam_tmpdir gives root such a directory.
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "HAUL_") || name == "NOTIFY_SOCKET" || name == "TMPDIR" && privateTemp
	})
}

// Child returns the role and socket of a process that Run started, and an empty role in any other.
func Child() (role string, socket *net.UnixConn, err error) {
	role = os.Getenv(roleVariable)
	if role == "" {
		return "", nil, nil
	}
	initChild()
	socket, err = Socket[*net.UnixConn](os.NewFile(3, "socket"))
	return role, socket, err
}
