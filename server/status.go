package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"haul/internal/door"
	"haul/internal/job"
	"haul/prefork"
)

// What a server is doing.
type (
	// Status sums up a server.
	Status = door.Status
	// WorkerStatus describes one worker.
	WorkerStatus = door.WorkerStatus
	// SessionStatus describes a client that is logged in.
	SessionStatus = door.SessionStatus
	// JobStatus describes a job that runs.
	JobStatus = door.JobStatus
	// QueueStatus counts the detached jobs that have not ended.
	QueueStatus = door.QueueStatus
)

const (
	socketSuffix = ".sock"
	statusLimit  = 10 * time.Second
)

// Status asks this server's front door.
func (s *Server) Status(ctx context.Context) (Status, error) {
	near, far, err := prefork.Pair()
	if err != nil {
		return Status{}, err
	}
	s.askStatus(far)
	far.Close()
	return readStatus(ctx, near)
}

// askStatus has the door write its status to a socket. If that fails, the socket's reader notices.
func (s *Server) askStatus(to syscall.Conn) { _ = s.door.Send(&door.Instruction{Status: true}, to) }

func readStatus(ctx context.Context, from net.Conn) (status Status, err error) {
	defer from.Close()
	ctx, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	defer context.AfterFunc(ctx, func() { from.Close() })()
	if err := json.NewDecoder(from).Decode(&status); err != nil {
		return status, &job.Error{Code: job.ErrConnection, Cause: "the server does not answer: " + err.Error(), Remedy: "see its log"}
	}
	return status, nil
}

// ReadStatus asks each server on this host that runs with the options' Config or TokenFile.
func ReadStatus(ctx context.Context, o Options) (all []Status, err error) {
	conns, err := dialServers(o, "")
	for _, conn := range conns {
		status, failure := readStatus(ctx, conn)
		all, err = append(all, status), errors.Join(err, failure)
	}
	return all, err
}

// dialServers connects to the sockets of this host's servers in a part of the state directory. It fails if there is none.
func dialServers(o Options, part string) (conns []net.Conn, err error) {
	stateDir, err := o.stateDir()
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Join(stateDir, part))
	if errors.Is(err, os.ErrPermission) {
		return nil, &job.Error{Code: job.ErrRefused, Path: stateDir, Cause: "cannot open it: permission denied", Remedy: "run this as the user who started the server"}
	} else if err == nil {
		defer dir.Close()
		conns = dialAll(dir)
	}
	if len(conns) == 0 {
		return nil, &job.Error{Code: job.ErrConnection, Cause: "no server is running with the state in " + stateDir, Remedy: "give the --config or --token-file that it was started with"}
	}
	return conns, nil
}

// socketPrefix keeps apart the hosts that share a state directory.
func socketPrefix() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%.40s-", host)
}

// within returns a short path to a name in an open directory, since a socket's path may have only about 100 bytes.
func within(dir *os.File, name string) string {
	if runtime.GOOS == "linux" {
		return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
	}
	return filepath.Join(dir.Name(), name)
}

// dialAll connects to the sockets of this host's servers. It removes those of servers that were killed.
func dialAll(dir *os.File) (conns []net.Conn) {
	names, _ := dir.Readdirnames(0) // After an error, no server is found.
	for _, name := range names {
		if !strings.HasPrefix(name, socketPrefix()) || !strings.HasSuffix(name, socketSuffix) {
			continue
		}
		if conn, err := net.Dial("unix", within(dir, name)); err == nil {
			conns = append(conns, conn)
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(within(dir, name))
		}
	}
	return conns
}

// localSocket lies in the state directory, which only the server's own user can enter.
type localSocket struct {
	dir      *os.File
	listener *net.UnixListener
}

func listenIn(path string) (*localSocket, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for _, other := range dialAll(dir) {
		other.Close()
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: within(dir, socketPrefix()+rand.Text()[:8]+socketSuffix)})
	if err != nil {
		dir.Close()
		return nil, err
	}
	return &localSocket{dir, listener}, nil
}

// serve calls answer for each connection, until close is called.
func (s *localSocket) serve(answer func(syscall.Conn)) {
	for {
		asker, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // The cause may pass, as a lack of descriptors does.
			time.Sleep(time.Second)
			continue
		}
		answer(asker)
		asker.Close()
	}
}

func (s *localSocket) close() {
	s.listener.Close()
	s.dir.Close()
}
