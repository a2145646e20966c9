package derived

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"haul/internal/job"
	"haul/internal/rpc"
)

const (
	// StandardSocket is where a site's server gives the accounts of its host their tokens.
	StandardSocket = "/run/haul/tokens.sock"
	// SocketVariable names another place, for servers and clients alike.
	SocketVariable = "HAUL_TOKEN_SOCKET"
	// NoSocket, as a socket's path, says that there is none.
	NoSocket = "none"
)

// DefaultSocket returns the socket's path if no flag or setting names one.
func DefaultSocket() string { return cmp.Or(os.Getenv(SocketVariable), StandardSocket) }

// Listen makes the socket, which every account may reach. It replaces that of a server which has died, and
// fails if another server has it. Closing the listener leaves the socket's file, since the door has a copy.
func Listen(path string) (*net.UnixListener, error) {
	dir := filepath.Dir(path)
	if err := os.Mkdir(dir, 0o755); err == nil {
		_ = os.Chmod(dir, 0o755) // This undoes the umask. If it fails, users are told that they cannot reach the socket.
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := RemoveIfDead(path); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	// By now another account may have put a symlink there, so the change must stay in the directory.
	root, err := os.OpenRoot(dir)
	if err == nil {
		err = root.Chmod(filepath.Base(path), 0o666)
		root.Close()
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// RemoveIfDead removes a socket on which nobody listens. It fails if anything else has that path.
func RemoveIfDead(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists, and is not a socket", path)
	}
	conn, err := net.Dial("unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return err
	}
	conn.Close()
	return fmt.Errorf("another server listens on %s", path)
}

// Dial connects to a server's socket, as this process's account. The caller must close the connection.
//
// A false server could hand out a token that pins its own key. So the listener must be root or this account,
// or else the socket must lie where no third account could have put it.
func Dial(ctx context.Context, path string) (*rpc.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno
		}
		return nil, &job.Error{
			Code: job.ErrConnection, Path: path, Cause: "no server gives out tokens there: " + err.Error(),
			Remedy: "run this on the server's host, or ask its operator whether the server runs",
		}
	}
	listener, err := PeerUID(conn.(*net.UnixConn))
	if err == nil && listener != 0 && int(listener) != os.Geteuid() {
		err = checkOnlyWriter(path, listener)
	}
	if err != nil {
		conn.Close()
		return nil, &job.Error{
			Code: job.ErrRefused, Path: path, Cause: "the socket may not be the server's: " + err.Error(),
			Remedy: "ask the server's operator to keep it in a directory that others cannot write to",
		}
	}
	session := rpc.NewConn(conn)
	session.Where = path
	return session, nil
}

// checkOnlyWriter fails unless the directories above a socket can be changed only by root and by one account.
func checkOnlyWriter(socket string, uid uint32) error {
	dir, err := filepath.Abs(socket)
	for err == nil && dir != "/" {
		dir = filepath.Dir(dir)
		var info fs.FileInfo
		info, err = os.Stat(dir)
		if err != nil {
			break
		}
		if owner := info.Sys().(*syscall.Stat_t).Uid; owner != 0 && owner != uid || info.Mode().Perm()&0o022 != 0 {
			return fmt.Errorf("the account with UID %d listens on it, and others can write to %s", uid, dir)
		}
	}
	return err
}

// PeerUID returns the account of the process at the other end of a socket, as the kernel has recorded it.
func PeerUID(conn *net.UnixConn) (uid uint32, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	errControl := raw.Control(func(fd uintptr) { uid, err = peerUID(int(fd)) })
	return uid, cmp.Or(errControl, err)
}
