package ftp

import (
	"cmp"
	"context"
	"errors"
	"path"
)

// renamer is the storage.Renamer of a Client.
type renamer struct{ client *Client }

func (r renamer) Rename(ctx context.Context, from, to string) error {
	c := r.client
	from, to = c.absolute(from), c.absolute(to)
	if isStagingName(path.Base(to)) {
		return errStagingName
	}
	if err := cmp.Or(c.checkName(from), c.checkName(to)); err != nil {
		return err
	}
	tries := 0
	err := c.retryWithSession(c.cleanupCtx, func(s *session) error {
		tries++
		replies, err := s.exchange("RNFR "+from, "RNTO "+to)
		if err != nil {
			return err
		}
		s.unusable = replies[0].ok() && !replies[1].ok() // A later RNTO might still apply to this file.
		return cmp.Or(replies[0].err(), replies[1].err())
	})
	if _, refused := errors.AsType[reply](err); refused && tries > 1 && r.hasArrived(ctx, from, to) {
		return nil
	}
	return c.userError(from, "rename it", err)
}

// hasArrived reports whether a rename whose reply was lost has been carried out.
func (r renamer) hasArrived(ctx context.Context, from, to string) bool {
	_, errFrom := r.client.lstat(ctx, from)
	_, errTo := r.client.lstat(ctx, to)
	return isNotExist(errFrom) && errTo == nil
}

// SyncDir does nothing, since FTP has no command that syncs.
func (renamer) SyncDir(context.Context, string) error { return nil }
