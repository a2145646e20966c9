package door

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/rpc"
)

const (
	// Any account of the host can connect, so none may hold many connections, or hold one for long.
	maxLocal, maxLocalPerAccount = 256, 8
	localLimit                   = 30 * time.Second
)

var errLocalTooLong = &job.Error{Code: job.ErrConnection, Cause: "the request took too long", Remedy: "run the same command again"}

// localCallers counts the connections to the local socket. The zero value is ready.
type localCallers struct {
	mu    sync.Mutex
	total int
	byUID map[uint32]int
}

// enter reports whether an account may have one more connection. If so, the caller must call leave.
func (l *localCallers) enter(uid uint32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.total >= maxLocal || l.byUID[uid] >= maxLocalPerAccount {
		return false
	}
	if l.byUID == nil {
		l.byUID = make(map[uint32]int)
	}
	l.total++
	l.byUID[uid]++
	return true
}

func (l *localCallers) leave(uid uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total--
	l.byUID[uid]--
	if l.byUID[uid] == 0 {
		delete(l.byUID, uid)
	}
}

// serveLocal lets the accounts of this host manage their tokens, until ctx ends.
func (d *door) serveLocal(ctx context.Context) {
	if d.localListener == nil {
		return
	}
	defer context.AfterFunc(ctx, func() { d.localListener.Close() })()
	callers := new(localCallers)
	for {
		conn, err := d.localListener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // The cause may pass, as a lack of descriptors does.
			_ = async.Sleep(ctx, time.Second) // If ctx has ended, so has the listener.
			continue
		}
		uid, err := derived.PeerUID(conn.(*net.UnixConn))
		if err != nil || !callers.enter(uid) {
			conn.Close()
			continue
		}
		d.tasks.Go(func() {
			defer callers.leave(uid)
			d.serveAccount(ctx, conn, uid)
		})
	}
}

// serveAccount answers a process that the kernel knows by that UID. It owns the connection.
func (d *door) serveAccount(ctx context.Context, conn net.Conn, uid uint32) {
	ctx, cancel := context.WithTimeoutCause(ctx, localLimit, errLocalTooLong)
	defer cancel()
	methods := new(rpc.Mux)
	if user, _, err := d.userOfUID(ctx, uid); err != nil {
		methods.RefuseOthers(err)
	} else {
		tokenService{d, &identity{user: user, by: byAccount}, fmt.Sprint("uid ", uid)}.handle(methods)
	}
	rpc.Serve(ctx, conn, methods)
}
