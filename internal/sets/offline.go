package sets

import (
	"path"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// leavesOffline reports whether a member on tape is left unread. It is, unless the job is sure to read it anyway.
func (s *Source) leavesOffline(m fileset.Member) bool {
	readsAll := s.spec.Mode == job.Verify || s.spec.Checksum || s.spec.RemovesSources
	return !readsAll || s.wanted(m) == 0
}

// noteUnread remembers a member that was left on tape, and gives a notice for the first that could be a root.
func (s *Source) noteUnread(m fileset.Member, taken bool) error {
	if !m.Offline {
		return nil
	}
	if !s.unreadNotified && fileset.NamedLikeRoot(path.Base(m.Path)) {
		s.unreadNotified = true
		s.notice(m.Path, "offline members that the job does not move, as this one may be, are not recalled to see whether they name further files; to follow those, recall them first")
	}
	if !taken {
		return nil
	}
	return s.unread.Put(m.Path, spill.Value{})
}

// checkUnread looks into a member that was left on tape, now that the job recalls it after all.
// If it proves to be a root or damaged, it fails, and so holds its set back.
func (s *Source) checkUnread(tree storage.SetTree, member string) error {
	s.mu.Lock()
	_, unread, err := s.unread.Get(member)
	s.mu.Unlock()
	if !unread || err != nil {
		return err
	}
	file, err := tree.Open(member)
	if err != nil {
		return tree.Explain(member, "read", err)
	}
	defer file.Close()
	sound, err := fileset.IsIntactLeaf(path.Base(member), file)
	if err != nil {
		return tree.Explain(member, "read", err)
	}
	if !sound {
		return &job.Error{
			Code: job.ErrFailed, Path: member,
			Cause:  "it was on tape when its set was checked, and proves to name further files or to be damaged",
			Remedy: "run the same command again, now that it has been recalled",
		}
	}
	return nil
}
