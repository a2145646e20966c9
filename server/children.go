package server

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"haul/internal/door"
	"haul/internal/worker"
	"haul/prefork"
)

const (
	doorRole, workerRole = "door", "worker"
	// exitLimit is how long a worker may run on after the door has ended.
	exitLimit = 2 * time.Second
)

// forking says that this program can be started again as a child.
var forking bool

// RunChild lets servers run their workers as processes, by starting this program again. In
// such a process it does that work and exits; in any other it returns at once. Without it,
// workers are goroutines, and a server cannot run as root for many users.
func RunChild() {
	role, socket, err := prefork.Child()
	switch {
	case role == "":
		forking = true
		return
	case err != nil:
	case role == doorRole:
		err = door.Run(socket, os.Stderr, newExecutor)
	default:
		err = worker.Run(socket)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "haul %s: %v\n", role, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// startDoor gives the door a process of its own only if it is to have another account.
func (s *Server) startDoor(account *prefork.Account) error {
	near, far, err := prefork.Pair()
	if err != nil {
		return err
	}
	var ctx context.Context
	ctx, s.kill = context.WithCancel(context.Background())
	s.lookups, s.endLookups = context.WithCancel(ctx)
	s.door = prefork.NewConn[door.Instruction, door.Request](near)
	s.children.Go(func() {
		defer close(s.doorEnded)
		if account != nil {
			s.doorErr = prefork.Run(ctx, doorRole, far, account, s.options.Log)
		} else {
			s.doorErr = inProcess(far, func(socket *net.UnixConn) error { return door.Run(socket, s.options.Log, newExecutor) })
		}
	})
	s.children.Go(func() { s.serveDoor(ctx) })
	return nil
}

func inProcess(far *os.File, run func(*net.UnixConn) error) error {
	socket, err := prefork.Socket[*net.UnixConn](far)
	if err != nil {
		return err
	}
	return run(socket)
}

// serveDoor answers the door's requests. It starts workers for the users of the settings and looks up their accounts. It
// does nothing else, since the door faces the network.
func (s *Server) serveDoor(ctx context.Context) {
	for {
		request, files, err := s.door.Receive()
		if err != nil {
			return
		}
		if request.LookUp != nil {
			files.Close()
			s.children.Go(func() { s.lookUp(s.lookups, *request.LookUp, true) })
			continue
		}
		if request.Revoke != "" {
			s.children.Go(func() {
				defer files.Close()
				s.revokeForDoor(request.Revoke)
			})
			continue
		}
		user := s.site.Load().CurrentUser(request.Worker)
		if user == nil || user.Disabled != "" || len(files) != 1 {
			files.Close()
			if request.Answer != nil && len(s.applied) == 0 {
				s.applied <- *request.Answer
			}
			continue
		}
		s.children.Go(func() {
			var err error
			if forking {
				err = prefork.Run(ctx, workerRole, files[0], user.Account, s.options.Log)
			} else {
				err = inProcess(files[0], worker.Run)
			}
			if err != nil {
				s.log.Error("a worker failed", "user", request.Worker, "cause", err)
			}
		})
	}
}

// stop returns when all children have ended.
func (s *Server) stop() {
	s.door.Close()
	s.endLookups()
	<-s.doorEnded
	defer s.kill()
	defer time.AfterFunc(exitLimit, s.kill).Stop()
	s.children.Wait()
}
