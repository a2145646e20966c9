package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/dustin/go-humanize/english"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/sums"
)

// Sum is List for the files of a whole tree, or with Options.Sets of a set, each
// with the Digest that the end where it lies has computed. The algorithm is
// "sha256", "md5", "adler32" or "blake3". Symlinks count only if they are followed.
func Sum(ctx context.Context, loc Location, algorithm string, o Options, each func(Entry) error) error {
	o.Recursive = true
	return sum(ctx, loc, algorithm, &o, nil, each)
}

func sum(ctx context.Context, loc Location, algorithm string, o *Options, selection *filter.Selection, each func(Entry) error) error {
	o.FilesFrom = nil
	spec, err := newSpec(job.List, []Location{loc}, Location{}, o)
	if _, unknown := sums.New(algorithm); err != nil || unknown != nil {
		return cmp.Or(err, unknown)
	}
	if spec.Algorithm, spec.Selected = algorithm, selection != nil; spec.Selected {
		spec.Operands[0].Name = "."
	}
	return list(ctx, loc, spec, o, selection, func(e Entry) error {
		if e.Kind != File && e.Kind != Unreadable {
			return nil
		}
		return each(e)
	})
}

// CheckSums holds the files at loc to a list in sha256sum's format, whose names
// are relative as Sum's are. It reports each that is not as listed as a Differs
// event, and returns ErrDiffers. An empty algorithm is told from the list.
func CheckSums(ctx context.Context, loc Location, list io.Reader, algorithm string, o Options) (summary Summary, err error) {
	defer o.shareLogin()()
	var names filter.Selection
	defer names.Close()
	var expected, seen spill.Table
	defer expected.Close()
	defer seen.Close()
	algorithm, err = sums.Read(list, algorithm, func(name string, digest []byte) error {
		earlier, twice, err := expected.Add(name, fingerprint(digest))
		if twice && earlier != fingerprint(digest) {
			return &Error{Code: ErrUsage, Path: name, Cause: "the list has two different checksums for it", Remedy: "remove the wrong line"}
		}
		return cmp.Or(err, names.Add(name))
	})
	if err != nil {
		return summary, err
	}
	differs := func(path, how string) {
		if summary.Differing++; o.OnEvent != nil {
			o.OnEvent(Event{Type: Differs, Path: path, Detail: how})
		}
	}
	var refused bool // a set, as a whole
	compare := func(e Entry) error {
		if e.Root && e.Incomplete {
			if refused = true; !o.AllowIncomplete {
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
		case e.Kind == Unreadable:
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
	if o.Recursive = false; !o.Sets {
		o.Follow = true // as sha256sum does
		err = sum(ctx, loc, algorithm, &o, &names, compare)
	}
	if o.Sets || errors.Is(err, ErrUsage) { // loc is one file
		err = sum(ctx, loc, algorithm, &o, nil, compare)
	}
	if refused && !o.AllowIncomplete { // Its faults have been named, and the rest can still be checked.
		refused, o.AllowIncomplete = false, true
		err = sum(ctx, loc, algorithm, &o, nil, compare)
	}
	if err != nil && (summary.Differing == 0 || !errors.Is(err, ErrPartial) && !errors.Is(err, ErrDiffers)) {
		return summary, err
	}
	err = names.Each(func(name string) error {
		_, found, err := seen.Get(name)
		if !found && !refused && err == nil { // a root that cannot be read says nothing of its members
			differs(name, "the list names it, but it is none of the files there")
		}
		return err
	})
	if summary.Verified = summary.Differing == 0; err == nil && !summary.Verified {
		err = differing(summary.Differing)
	}
	return summary, err
}

func differing(entries int64) error {
	return &Error{Code: ErrDiffers, Cause: english.Plural(int(entries), "entry differs", "entries differ")}
}

func fingerprint(digest []byte) spill.Value {
	mixed := sha256.Sum256(digest)
	return spill.Value{binary.BigEndian.Uint64(mixed[:]), binary.BigEndian.Uint64(mixed[8:])}
}
