package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"haul/internal/config"
	"haul/internal/detach"
	"haul/internal/door"
	"haul/internal/queue"
	"haul/internal/queue/queuerpc"
)

func newExecutor(ownAddress string, allowPeer func(context.Context, netip.Addr) bool) door.Executor {
	return detach.NewServerExecutor(ownAddress, allowPeer)
}

// queueName returns the name of the queue of a server of one directory. Such servers often share a token file, and with it
// a state directory. None may take up another's job, since the job's paths would lead to other files there.
func (o *Options) queueName() string {
	host, _ := os.Hostname()
	dir := config.Absolute(o.Dir)
	if physical, err := filepath.EvalSymlinks(dir); err == nil {
		dir = physical
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t", host, dir, o.ReadOnly))
	return fmt.Sprintf("dir-%x", sum[:12])
}

// The detached jobs of a server, as its operator sees them.
type (
	// Jobs lists, shows, follows and cancels jobs, and fetches their files, such as "failed" and "manifest".
	// It refuses to submit or retry one, since that needs a user's credentials: see package client.
	Jobs = queue.Service
	// JobRecord is all that is known of one job. Its State is a word such as "running" or "succeeded".
	JobRecord = queue.Record
)

// OpenJobs returns every user's detached jobs, for the operator of the servers on this host that run with the options' Config or TokenFile.
// The caller must call release.
func OpenJobs(o Options) (jobs Jobs, release func(), err error) {
	conns, err := dialOperator(o)
	if err != nil {
		return nil, nil, err
	}
	var all queueUnion
	for _, conn := range conns {
		all = append(all, queuerpc.NewClient(conn))
	}
	return all, func() {
		for _, conn := range conns {
			conn.Close()
		}
	}, nil
}
