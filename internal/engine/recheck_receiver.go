package engine

import (
	"context"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// maxRecheckBytes bounds the paths in one question, so that an urgent message waits little behind it.
const maxRecheckBytes = 128 << 10

// sourceState is what the sender has said of one file.
type sourceState struct {
	// change is nil if the file is still the version that was listed.
	change *wire.Change
	// lastChange is by the sender's clock, and age is how long before the answer that was.
	lastChange time.Time
	age        time.Duration
	// sum is the hash of the contents, if that was asked for and the sender could give it.
	sum []byte
}

// rechecker asks the sender whether files are still the versions that were listed. It
// keeps several questions in flight.
type rechecker struct {
	session *session.Session
	// answers hands them from the control goroutine to the planner. done says that no more will come.
	answers chan *wire.Rechecked
	done    <-chan struct{}

	// mu is held by the caller from its first ask to the end of wait. It guards the rest.
	mu    sync.Mutex
	ahead answersAhead
	// gathered has not been sent yet, and its paths take gatheredBytes.
	gathered      question
	gatheredBytes int
	inFlight      []question
}

// question has a function for each file, which takes the answer.
type question struct {
	files []wire.Attempt
	takes []func(sourceState)
	// sums asks for the hashes of all the files.
	sums bool
}

func newRechecker(s *session.Session, done <-chan struct{}) *rechecker {
	return &rechecker{session: s, answers: make(chan *wire.Rechecked, wire.MaxRechecks), done: done}
}

// hear is called by the goroutine that reads the control connection, and does not block.
func (c *rechecker) hear(answer *wire.Rechecked) error {
	select {
	case c.answers <- answer:
		return nil
	default:
		return job.Violation("it answered what was not asked")
	}
}

// ask has take called with a file's state, at the latest when wait returns.
func (c *rechecker) ask(ctx context.Context, file wire.Attempt, take func(sourceState)) error {
	if state, known := c.ahead.of(file); known {
		take(state)
		return nil
	}
	return c.gather(ctx, file, take)
}

// askSum is ask for a state that has the file's hash.
func (c *rechecker) askSum(ctx context.Context, file wire.Attempt, take func(sourceState)) error {
	c.gathered.sums = true
	return c.gather(ctx, file, take)
}

func (c *rechecker) gather(ctx context.Context, file wire.Attempt, take func(sourceState)) error {
	c.gathered.files = append(c.gathered.files, file)
	c.gathered.takes = append(c.gathered.takes, take)
	c.gatheredBytes += len(file.Path)
	if len(c.gathered.files) < wire.MaxRecheckFiles && c.gatheredBytes < maxRecheckBytes {
		return nil
	}
	return c.send(ctx)
}

// send puts what has been gathered on its way.
func (c *rechecker) send(ctx context.Context) error {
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

// wait returns once all questions have been answered.
func (c *rechecker) wait(ctx context.Context) error {
	err := c.send(ctx)
	for err == nil && len(c.inFlight) > 0 {
		err = c.takeAnswer(ctx)
	}
	return err
}

var errMalformedRechecked = job.Violation("its answer about the versions of files is malformed")

func (c *rechecker) takeAnswer(ctx context.Context) error {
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
		state := sourceState{change: changes[i], lastChange: lastChange, age: now.Sub(lastChange)}
		if i < len(answer.Sums) {
			state.sum = answer.Sums[i]
		}
		take(state)
	}
	return nil
}
