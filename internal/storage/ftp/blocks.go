package ftp

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
)

const (
	// A job's MODE E transfers share a connection for each channelEvery of round trip.
	fewestChannels, mostChannels = 2, 32
	channelEvery                 = 6 * time.Millisecond
	// leastPerChannel is the least of a file that is worth a connection of its own.
	leastPerChannel = 8 << 20
)

// connectionCount is the upload's share of the job's connections.
func (u *upload) connectionCount(rtt time.Duration) int {
	all := min(max(int(rtt/channelEvery), fewestChannels), mostChannels)
	running := min(max(int(u.dest.uploads.Load()), 1), u.dest.client.Sessions)
	return max(int(min(u.unsent/leastPerChannel, int64(all/running))), 1)
}

// sendBlocks stores a file in MODE E. The connections stay open for the session's
// next file, whose data then follows its command at once.
func (u *upload) sendBlocks(ctx context.Context, s *session, kept ranges.Set) (err error) {
	if !s.inModeE {
		if r, err := s.command("MODE E"); r.code >= 500 {
			s.server.noBlocks.Store(true)
			return &transientError{cause: r.Error(), harmless: true}
		} else if err != nil {
			return err
		}
		s.inModeE = true
	}
	// After a failure the session is closed, since the server would take unread blocks for the next file's.
	defer func() { s.unusable = s.unusable || err != nil }()
	var prelude []string
	if len(kept) > 0 {
		prelude = []string{"REST " + ftpwire.FormatRanges(kept)}
	}
	wanted := u.connectionCount(s.rtt)
	fresh := len(s.blockConns) < wanted
	verb := "STOR "
	if s.server.hidesParts { // A rerun must find what has arrived.
		verb = "ESTO A 0 "
	}
	port, err := s.request(fresh, prelude, verb+u.file())
	if err != nil {
		return err
	} else if fresh {
		s.blockConns = make([]*dataConn, wanted)
	}
	// Replies are read meanwhile: markers come all along, and a refusal at any time.
	s.setReplyTimeout(0)
	sent := make(chan error, 1)
	go func() {
		err := u.sendOnAll(ctx, s, port)
		s.setReplyTimeout(idleTimeout)
		if err != nil {
			s.setReplyTimeout(errorReplyTimeout)
		}
		sent <- err
	}()
	r, err := s.finalReply()
	if err != nil || !r.ok() {
		s.close()
	}
	dataErr := <-sent
	if _, isTransient := errors.AsType[*transientError](dataErr); err != nil && (dataErr == nil || isTransient) {
		return err
	}
	return s.outcome(r, dataErr)
}

// sendOnAll sends the file's blocks over all the session's connections.
// It does not wait for the server's 150, which Globus sends only once a connection has come.
func (u *upload) sendOnAll(ctx context.Context, s *session, port uint16) error {
	group, failed := errgroup.WithContext(ctx)
	for i := range s.blockConns {
		group.Go(func() (err error) {
			if s.blockConns[i] == nil {
				s.blockConns[i], err = s.connect(s.cleanupCtx, port) // The server answers only once a connection has come.
				if err == nil {
					s.blockConns[i].tuneForSending()
					err = s.blockConns[i].handshake(s.cleanupCtx)
				}
			}
			if err != nil {
				return err
			}
			defer context.AfterFunc(failed, s.resetData)()
			if err := u.pump(failed, s.blockConns[i], true); err != nil {
				return err
			}
			return ftpwire.WriteEnd(s.blockConns[i], i, len(s.blockConns))
		})
	}
	err := group.Wait()
	if err != nil {
		s.closeData()
	}
	return err
}
