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
	// answers hands them from the control goroutine to the planner. done says that no more will come.
	answers chan *wire.Rechecked
	done    <-chan struct{}

	// gathered has not been sent yet, and its paths take gatheredBytes.
	gathered      question
	gatheredBytes int
	inFlight      []question
}

// question has a function for each file, which takes the answer.
type question struct {
	files []wire.Attempt
	takes []func(State)
	// sums asks for the hashes of all the files.
	sums bool
}

// NewAsker returns one for a job that lasts as long as ctx.
func NewAsker(ctx context.Context, s *session.Session) *Asker {
	return &Asker{session: s, answers: make(chan *wire.Rechecked, wire.MaxRechecks), done: ctx.Done()}
}

// Announce tells the sender that this receiver asks.
func (c *Asker) Announce() {
	_ = c.session.Send(&wire.Message{Recheck: new(wire.Recheck)}) // Only a frame that is too long fails here.
}

// Receive is called by the goroutine that reads the control connection, and does not block.
func (c *Asker) Receive(answer *wire.Rechecked) error {
	select {
	case c.answers <- answer:
		return nil
	default:
		return job.Violation("it answered what was not asked")
	}
}

// Ask has take called with a file's state, at the latest when Wait returns.
func (c *Asker) Ask(ctx context.Context, file wire.Attempt, take func(State)) error {
	c.gathered.files = append(c.gathered.files, file)
	c.gathered.takes = append(c.gathered.takes, take)
	c.gatheredBytes += len(file.Path)
	if len(c.gathered.files) < wire.MaxRecheckFiles && c.gatheredBytes < maxRecheckBytes {
		return nil
	}
	return c.Send(ctx)
}

// AskSum is Ask for a state that has the file's hash.
func (c *Asker) AskSum(ctx context.Context, file wire.Attempt, take func(State)) error {
	c.gathered.sums = true
	return c.Ask(ctx, file, take)
}

// Send puts what has been gathered on its way.
func (c *Asker) Send(ctx context.Context) error {
	if len(c.gathered.files) == 0 {
		return nil
	}
	if len(c.inFlight) == wire.MaxRechecks {
		if err := c.takeAnswer(ctx); err != nil {
			return err
		}
	}
	next := c.gathered
	c.gathered, c.gatheredBytes, c.inFlight = question{}, 0, append(c.inFlight, next)
	return c.session.Send(&wire.Message{Recheck: &wire.Recheck{Files: next.files, Sums: next.sums}})
}

// Wait returns once all questions have been answered.
func (c *Asker) Wait(ctx context.Context) error {
	err := c.Send(ctx)
	for err == nil && len(c.inFlight) > 0 {
		err = c.takeAnswer(ctx)
	}
	return err
}

var errMalformedRechecked = job.Violation("its answer about the versions of files is malformed")

func (c *Asker) takeAnswer(ctx context.Context) error {
	var answer *wire.Rechecked
	select {
	case answer = <-c.answers:
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		return context.Canceled
	}
	asked := c.inFlight[0]
	c.inFlight = c.inFlight[1:]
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
	for i, take := range asked.takes {
		lastChange := time.Unix(0, answer.ChangeTimes[i])
		state := State{Change: changes[i], LastChange: lastChange, Age: now.Sub(lastChange)}
		if i < len(answer.Sums) {
			state.Sum = answer.Sums[i]
		}
		take(state)
	}
	return nil
}
