package engine

import (
	"context"

	"haul/internal/async"
	"haul/internal/ranges"
	"haul/internal/session"
	"haul/internal/wire"
)

// reply is what the sender is told about a file.
type reply int

const (
	// replySkip says that no more of the file is needed.
	replySkip reply = iota
	// replyWant asks for all of its data, and replyPart for some ranges.
	replyWant
	replyPart
	// replyHash asks for its hash, and replyCheck for the hashes of the chunks in one range.
	replyHash
	replyCheck
	// replyStream asks for ranges of a file that is streamed, and replyDigest for the digest of one range.
	replyStream
	replyDigest
	// replyLater says nothing, and leaves the file to the answers that follow.
	replyLater
)

// answer is a reply about a file of some size, or about its ranges.
type answer struct {
	file   uint64
	reply  reply
	size   int64
	ranges ranges.Set
	// algorithm is that of a digest.
	algorithm string
}

func (a answer) addTo(all *wire.Answer) {
	switch a.reply {
	case replySkip:
		all.Skip = append(all.Skip, a.file)
	case replyWant:
		all.Want = append(all.Want, wire.Want{File: a.file, Ranges: ranges.Whole(a.size)})
	case replyPart:
		all.Part = append(all.Part, wire.Want{File: a.file, Ranges: a.ranges})
	case replyHash:
		all.Hash = append(all.Hash, a.file)
	case replyCheck:
		all.Check = append(all.Check, wire.Check{File: a.file, Range: a.ranges[0]})
	case replyStream:
		all.Stream = append(all.Stream, wire.Want{File: a.file, Ranges: a.ranges})
	case replyDigest:
		all.Digest = append(all.Digest, wire.DigestRequest{File: a.file, Range: a.ranges[0], Algorithm: a.algorithm})
	case replyLater:
	}
}

// sendAnswers sends the answers that stages other than the planner have queued.
func sendAnswers(ctx context.Context, s *session.Session, answers *async.Queue[answer]) error {
	const rangesPerMessage = maxGaps / 2
	return answers.Serve(ctx, wire.MaxListEntries, func(batch []answer) error {
		var all wire.Answer
		count := 0
		for _, a := range batch {
			a.addTo(&all)
			count += len(a.ranges)
			if count < rangesPerMessage {
				continue
			}
			if err := s.Send(&wire.Message{Answer: &all}); err != nil {
				return err
			}
			all, count = wire.Answer{}, 0
		}
		return s.Send(&wire.Message{Answer: &all})
	})
}
