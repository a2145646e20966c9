package run

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/sums"
)

// Sum is List for the files of a whole tree or set, each with its Digest, as client.Sum describes.
func (r *Runner) Sum(ctx context.Context, j Job, c Caller, algorithm string, each func(job.Entry) error) error {
	t, release := r.newTask(j, c)
	defer release()
	t.Recursive = true
	return t.sum(ctx, algorithm, nil, each)
}

// sum hashes only the selected files, unless the selection is nil.
func (t task) sum(ctx context.Context, algorithm string, selection *filter.Selection, each func(job.Entry) error) error {
	if _, err := sums.New(algorithm); err != nil {
		return err
	}
	t.selection = selection
	adjust := func(spec *job.Spec) {
		spec.Algorithm = algorithm
		if selection != nil {
			spec.Selected, spec.Operands[0].Name = true, "."
		}
	}
	return t.list(ctx, adjust, func(e job.Entry) error {
		if e.Kind != job.File && e.Kind != job.Unreadable {
			return nil
		}
		return each(e)
	})
}

// CheckSums compares the files at a job's source with a list of checksums, as client.CheckSums describes.
func (r *Runner) CheckSums(ctx context.Context, j Job, c Caller, list io.Reader, algorithm string) (summary job.Summary, err error) {
	t, release := r.newTask(j, c)
	defer release()
	t.Mode = job.List
	t, err = t.expandToOne(ctx)
	if err != nil {
		return summary, err
	}
	var names filter.Selection
	defer names.Close()
	var expected, seen spill.Table
	defer expected.Close()
	defer seen.Close()
	algorithm, err = sums.Read(list, algorithm, func(name string, digest []byte) error {
		earlier, twice, err := expected.Add(name, fingerprint(digest))
		if twice && earlier != fingerprint(digest) {
			return &job.Error{Code: job.ErrUsage, Path: name, Cause: "the list has two different checksums for it", Remedy: "remove the wrong line"}
		}
		return cmp.Or(err, names.Add(name))
	})
	if err != nil {
		return summary, err
	}
	differs := func(path, how string) {
		summary.Differing++
		if t.OnEvent != nil {
			t.OnEvent(job.Event{Type: job.Differs, Path: path, Detail: how})
		}
	}
	var refused bool // The source has refused a whole set as incomplete.
	compare := func(e job.Entry) error {
		if e.Root && e.Incomplete {
			refused = true
			if !t.AllowIncomplete {
				return nil
			}
		}
		if _, again, err := seen.Add(e.Path, spill.Value{}); again || err != nil {
			return err
		}
		want, listed, err := expected.Get(e.Path)
		switch {
		case err != nil:
			return err
		case e.Kind == job.Unreadable:
			differs(e.Path, e.Cause)
		case !listed:
			differs(e.Path, "the list lacks it")
		case want != fingerprint(e.Digest):
			differs(e.Path, "the contents differ")
		default:
			summary.Files, summary.Bytes = summary.Files+1, summary.Bytes+e.Size
		}
		return nil
	}
	t.Recursive = false
	if !t.Sets {
		t.Follow = true // sha256sum follows symlinks too.
		err = t.sum(ctx, algorithm, &names, compare)
	}
	if t.Sets || errors.Is(err, job.ErrUsage) { // A selection is refused if the source is one file.
		err = t.sum(ctx, algorithm, nil, compare)
	}
	if refused && !t.AllowIncomplete { // Its faults have been named, and the rest can still be checked.
		refused, t.AllowIncomplete = false, true
		err = t.sum(ctx, algorithm, nil, compare)
	}
	if err != nil && (summary.Differing == 0 || !RanToEnd(err)) {
		return summary, err
	}
	err = names.Each(func(name string) error {
		_, found, err := seen.Get(name)
		if !found && !refused && err == nil { // A root that cannot be read says nothing of its members.
			differs(name, "the list names it, but it is none of the files there")
		}
		return err
	})
	summary.Verified = summary.Differing == 0
	return summary, cmp.Or(err, Outcome(summary))
}

// fingerprint shortens a digest of any algorithm to what a table holds.
func fingerprint(digest []byte) spill.Value {
	mixed := sha256.Sum256(digest)
	return spill.Value{binary.BigEndian.Uint64(mixed[:]), binary.BigEndian.Uint64(mixed[8:])}
}
