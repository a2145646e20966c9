package remote

import (
	"sync"

	"haul/internal/session"
	"haul/internal/wire"
)

// beside runs a function in a goroutine, which the caller owns and must wait for.
func beside(run func()) (wait func()) {
	var running sync.WaitGroup
	running.Go(run)
	return running.Wait
}

// answer serves a request that moves no file data. Work returns the last message.
// The client hangs up when it has that, which may take long if a pager reads its
// output. If it does so earlier, work's context ends.
func answer(s *session.Session, work func() (*wire.Message, error)) error {
	defer beside(func() { s.End(drainMessages(s)) })()
	last, err := work()
	if err == nil {
		s.ExpectHangUp()
		err = s.Send(last)
	}
	if err != nil {
		s.End(err)
	}
	return nil
}

// drainMessages keeps a session's heartbeats heard, and returns why it ended.
func drainMessages(s *session.Session) (err error) {
	for err == nil {
		_, err = s.Receive()
	}
	return err
}
