// Package recheck lets a receiver ask its sender whether files are still the versions that were listed.
package recheck

import (
	"context"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// maxRecheckBytes bounds the paths in one question, so that an urgent message waits little behind it.
const maxRecheckBytes = 128 << 10

// State is what the sender has said of one file.
type State struct {
	// Change is nil if the file is still the version that was listed.
	Change *wire.Change
	// LastChange is by the sender's clock, and Age is how long before the answer that was.
	LastChange time.Time
	Age        time.Duration
	// Sum is the hash of the contents, if that was asked for and the sender could give it.
	Sum []byte
}

// Asker asks the sender whether files are still the versions that were listed. It
// keeps several questions in flight. One goroutine at a time may use it, from its first Ask to the end of Wait.
type Asker struct {
	session *session.Session
	// answers hands the answers from the control goroutine to the one that asks. done is closed when no more will come.
	answers chan *wire.Rechecked
	done    <-chan struct{}

	// next is the question that has not been sent yet, and nextBytes is the length of its paths.
	next      question
	nextBytes int
	inFlight  []question
}

// question is one message, with a callback for each file.
type question struct {
	files     []wire.Attempt
	callbacks []func(State)
	// sums asks for the hashes of all the files.
	sums bool
}

// NewAsker returns the Asker of a job that lasts as long as ctx.
func NewAsker(ctx context.Context, s *session.Session) *Asker {
	return &Asker{session: s, answers: make(chan *wire.Rechecked, wire.MaxRechecks), done: ctx.Done()}
}

// Announce tells the sender that this receiver will check its sets.
func (a *Asker) Announce() {
	_ = a.session.Send(&wire.Message{Recheck: &wire.Recheck{ReportsGrowing: true}}) // Only a frame that is too long fails here.
}

// Receive is called by the goroutine that reads the control connection, and does not block.
func (a *Asker) Receive(answer *wire.Rechecked) error {
	select {
	case a.answers <- answer:
		return nil
	default:
		return job.Violation("it answered what was not asked")
	}
}

// Ask adds a file to the next question. onAnswer is called with its state, at the latest during Wait.
func (a *Asker) Ask(ctx context.Context, file wire.Attempt, onAnswer func(State)) error {
	a.next.files = append(a.next.files, file)
	a.next.callbacks = append(a.next.callbacks, onAnswer)
	a.nextBytes += len(file.Path)
	if len(a.next.files) < wire.MaxRecheckFiles && a.nextBytes < maxRecheckBytes {
		return nil
	}
	return a.Send(ctx)
}

// AskSum is Ask for a state that has the file's hash.
func (a *Asker) AskSum(ctx context.Context, file wire.Attempt, onAnswer func(State)) error {
	a.next.sums = true
	return a.Ask(ctx, file, onAnswer)
}

// Send sends the next question, unless that is empty.
func (a *Asker) Send(ctx context.Context) error {
	if len(a.next.files) == 0 {
		return nil
	}
	if len(a.inFlight) == wire.MaxRechecks {
		if err := a.receiveAnswer(ctx); err != nil {
			return err
		}
	}
	sent := a.next
	a.next, a.nextBytes, a.inFlight = question{}, 0, append(a.inFlight, sent)
	return a.session.Send(&wire.Message{Recheck: &wire.Recheck{Files: sent.files, Sums: sent.sums}})
}

// Wait returns once all questions have been answered.
func (a *Asker) Wait(ctx context.Context) error {
	err := a.Send(ctx)
	for err == nil && len(a.inFlight) > 0 {
		err = a.receiveAnswer(ctx)
	}
	return err
}

var errMalformedRechecked = job.Violation("its answer about the versions of files is malformed")

func (a *Asker) receiveAnswer(ctx context.Context) error {
	var answer *wire.Rechecked
	select {
	case answer = <-a.answers:
	case <-ctx.Done():
		return ctx.Err()
	case <-a.done:
		return context.Canceled
	}
	asked := a.inFlight[0]
	a.inFlight = a.inFlight[1:]
	if len(answer.ChangeTimes) != len(asked.files) {
		return errMalformedRechecked
	}
	changes := make([]*wire.Change, len(asked.files))
	for _, change := range answer.Changed {
		if change.Index < 0 || change.Index >= len(changes) {
			return errMalformedRechecked
		}
		changes[change.Index] = &change
	}
	now := time.Unix(0, answer.Now)
	for i, onAnswer := range asked.callbacks {
		lastChange := time.Unix(0, answer.ChangeTimes[i])
		state := State{Change: changes[i], LastChange: lastChange, Age: now.Sub(lastChange)}
		if i < len(answer.Sums) {
			state.Sum = answer.Sums[i]
		}
		onAnswer(state)
	}
	return nil
}
