package remote

import (
	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/wire"
)

// inScope reports whether a job makes a request of this kind. A kind that is not named here is no job's.
func inScope(guard *access.Guard, k *kind, r *wire.Request) bool {
	spec := &r.Spec
	switch k.name {
	case "match":
		return guard.MayMatch(spec)
	case "remove sources":
		return guard.MayRemove(spec)
	case "watch":
		return guard.MayWatch(spec)
	case "list":
		return guard.MayList(spec)
	case "check overlap":
		if r.Mark {
			return guard.MayMark(spec)
		}
		return guard.MaySearch(spec, r.Search.Walk)
	case "push", "pull", "confirm", "verify":
		if r.Push {
			return guard.MayWrite(spec)
		}
		return guard.MayRead(spec)
	}
	return false
}

// checkScope refuses a request that the job of the login's credential does not make. Other logins have no scope.
func (site *Site) checkScope(k *kind, r *wire.Request) error {
	if site.Guard == nil || inScope(site.Guard, k, r) {
		return nil
	}
	return outsideJob()
}

// checkSelectionInScope is checkScope for the list of files that has followed a request.
func (site *Site) checkSelectionInScope() error {
	if site.Guard == nil {
		return nil
	}
	sum, err := site.selection.Sum()
	if err == nil && !site.Guard.TakeList(sum) {
		return outsideJob()
	}
	return err
}

func outsideJob() error {
	return &job.Error{
		Code: job.ErrRefused, Topic: job.OutsideJob,
		Cause: "this login is the credential of a job, and that job makes no such request", Remedy: "log in with your own token or password",
	}
}
