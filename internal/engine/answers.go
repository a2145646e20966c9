package engine

import (
	"context"
	"slices"

	"haul/internal/ranges"
	"haul/internal/wire"
)

// reply is what the sender is told about a file that has been compared.
type reply int

const (
	// replySkip says that none of the file is needed, replyWant asks for all its data, and replyHash for its hash.
	replySkip reply = iota
	replyWant
	replyHash
	// replyLater says nothing, and leaves the file to the answers that follow.
	replyLater
)

func (r reply) addTo(all *wire.Answer, file uint64, size int64) {
	switch r {
	case replySkip:
		all.Skip = append(all.Skip, file)
	case replyWant:
		all.Want = append(all.Want, wire.Want{File: file, Ranges: ranges.Whole(size)})
	case replyHash:
		all.Hash = append(all.Hash, file)
	case replyLater:
	}
}

// needsNoMore tells the sender that no more of a file is needed.
func (r *Receiving) needsNoMore(f *File) { r.answers.Add(wire.Answer{Skip: []uint64{f.ID}}) }

// sendAnswer adds the kind of hash that this end will compare with.
func (r *Receiving) sendAnswer(a *wire.Answer) error {
	a.SparseSums = r.hasher.sparse && len(a.Hash) > 0
	return r.Session.Send(&wire.Message{Answer: a})
}

// sendAnswers joins the answers that stages other than the planner have queued, and sends them.
func (r *Receiving) sendAnswers(ctx context.Context) error {
	const rangesPerMessage = wire.MaxGaps / 2
	return r.answers.Serve(ctx, wire.MaxListEntries, func(batch []wire.Answer) error {
		var all wire.Answer
		count := 0
		for _, a := range batch {
			all.Skip, all.Want, all.Hash = append(all.Skip, a.Skip...), append(all.Want, a.Want...), append(all.Hash, a.Hash...)
			all.Part, all.Check = append(all.Part, a.Part...), append(all.Check, a.Check...)
			all.Stream, all.Digest = append(all.Stream, a.Stream...), append(all.Digest, a.Digest...)
			for _, want := range slices.Concat(a.Part, a.Stream) {
				count += len(want.Ranges)
			}
			if count < rangesPerMessage {
				continue
			}
			if err := r.sendAnswer(&all); err != nil {
				return err
			}
			all, count = wire.Answer{}, 0
		}
		return r.sendAnswer(&all)
	})
}
