package remote

import (
	"context"
	"sync"

	"haul/internal/filter"
	"haul/internal/session"
	"haul/internal/wire"
)

// batchBytes is roughly the size of a message that carries a part of a long list.
const batchBytes = 64 << 10

// goWait runs a function in a goroutine. The caller must call wait.
func goWait(run func()) (wait func()) {
	var running sync.WaitGroup
	running.Go(run)
	return running.Wait
}

// receiveUntil passes messages to handle until that is done or fails, or the session ends.
func receiveUntil(s *session.Session, handle func(*wire.Message) (done bool, err error)) error {
	for {
		m, err := s.Receive()
		if err != nil {
			return err
		}
		if done, err := handle(m); done || err != nil {
			return err
		}
	}
}

// await skips messages until one has the field that pick selects, and returns that field.
func await[T any](s *session.Session, pick func(*wire.Message) *T) (field *T, err error) {
	err = receiveUntil(s, func(m *wire.Message) (bool, error) {
		field = pick(m)
		return field != nil, nil
	})
	return field, err
}

// discardMessages keeps reading, so that heartbeats are seen. It returns why the session ended.
func discardMessages(s *session.Session) error {
	return receiveUntil(s, func(*wire.Message) (bool, error) { return false, nil })
}

// reply serves a request that moves no file data. work returns the last message, and a failure of work ends the session.
// The client hangs up when it has the last message, which may take long if a pager reads its output.
// If it hangs up earlier, the session's context ends.
func reply(s *session.Session, work func() (*wire.Message, error)) {
	defer goWait(func() { s.End(discardMessages(s)) })()
	last, err := work()
	if err == nil {
		s.ExpectHangUp()
		err = s.Send(last)
	}
	if err != nil {
		s.End(err)
	}
}

// ask runs a session that sends a request and its selection, if any, and then leaves the rest of the exchange to follow.
func ask(ctx context.Context, s *session.Session, request *wire.Request, selection *filter.Selection, follow func(context.Context) error) error {
	return s.Run(ctx, func(ctx context.Context) error {
		if err := sendRequest(s, request, selection); err != nil {
			return err
		}
		return follow(ctx)
	})
}

// askFor is ask for a request whose answer is the field of one message that pick selects.
func askFor[T any](ctx context.Context, s *session.Session, request *wire.Request, selection *filter.Selection, pick func(*wire.Message) *T) (answer *T, err error) {
	err = ask(ctx, s, request, selection, func(context.Context) (err error) {
		answer, err = await(s, pick)
		return err
	})
	return answer, err
}

// sendRequest sends a request, and then the selection unless that is nil.
func sendRequest(s *session.Session, request *wire.Request, selection *filter.Selection) error {
	if err := s.SendFirst(&wire.Message{Request: request}); err != nil || selection == nil {
		return err
	}
	names := nameSender{send: s.SendFirst}
	if err := selection.Each(func(path string) error { return names.add(path) }); err != nil {
		return err
	}
	return names.flush(true)
}

// nameSender sends a list of paths in batches.
type nameSender struct {
	send  func(*wire.Message) error
	batch wire.Names
	size  int
}

// add appends a path. Either all paths of a list have a version, or none has.
func (n *nameSender) add(path string, version ...uint64) error {
	n.batch.Paths = append(n.batch.Paths, path)
	n.batch.Versions = append(n.batch.Versions, version...)
	n.size += len(path) + 8 + 8*len(version)
	if n.size < batchBytes {
		return nil
	}
	return n.flush(false)
}

func (n *nameSender) flush(final bool) error {
	batch := n.batch
	batch.Final = final
	n.batch, n.size = wire.Names{}, 0
	return n.send(&wire.Message{Names: &batch})
}

// receiveSelection sets site.selection to the list of paths that follows a request, if one is expected.
func (site *Site) receiveSelection(s *session.Session, expected bool) error {
	if !expected {
		return nil
	}
	site.selection = new(filter.Selection)
	err := receiveUntil(s, func(m *wire.Message) (bool, error) {
		if m.Names == nil {
			return false, nil
		}
		for _, path := range m.Names.Paths {
			if err := site.selection.Add(path); err != nil {
				return false, err
			}
		}
		return m.Names.Final, nil
	})
	if err != nil {
		return err
	}
	return site.checkSelectionInScope()
}
