package remote

import (
	"context"
	"path"
	"time"

	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/storage"
)

// scanExports lists a directory that exists only to lead to mounts.
func (site *Site) scanExports(ctx context.Context, spec *job.Spec, emit func(*storage.Info) error) error {
	top := path.Clean("/" + spec.Operands[0].Path)[1:]
	var descend func(below string) error
	descend = func(below string) error {
		names, above := site.View.Above(path.Join(top, below))
		if !above {
			return site.scanMount(ctx, *spec, path.Join(top, below), below, emit)
		}
		err := emit(&storage.Info{Entry: job.Entry{Path: below, Kind: job.Dir, Mode: 0o555, ModTime: job.Time{Sec: time.Now().Unix()}}})
		for i := 0; i < len(names) && err == nil && (spec.Recursive || below == "."); i++ {
			err = descend(job.Join(below, names[i]))
		}
		return err
	}
	return descend(".")
}

// scanMount lists a mount as if it were a directory with that name. A mount that the login cannot read appears without contents.
func (site *Site) scanMount(ctx context.Context, spec job.Spec, clientPath, name string, emit func(*storage.Info) error) error {
	spec.Operands = []job.Operand{{Name: "."}}
	mount, _, err := site.View.Find(clientPath, access.Read)
	var export storage.Backend
	if err == nil {
		export, err = mount.Open(ctx, false)
	}
	var source storage.Source
	if err == nil {
		defer export.Close()
		source, err = OpenSource(ctx, export, &spec, nil)
	}
	if err != nil && spec.Recursive {
		return emit(&storage.Info{Entry: job.Entry{Path: name, Kind: job.Unreadable, Cause: job.AsError(err).Detail()}})
	} else if err != nil {
		return emit(&storage.Info{Entry: job.Entry{Path: name, Kind: job.Dir}})
	}
	defer source.Close()
	if !spec.Recursive {
		top := *source.Stat(ctx, ".")
		top.Path = name
		return emit(&top)
	}
	return source.Scan(ctx, func(item *storage.Info) error {
		renamed := *item
		renamed.Path = job.Join(name, item.Path)
		return emit(&renamed)
	})
}
