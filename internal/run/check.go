package run

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/transport/drivers"
)

// Check refuses a job for Run whose settings cannot be right. It reaches no host.
func (j *Job) Check() error {
	if err := j.checkSettings(); err != nil {
		return err
	}
	_, err := task{Job: *j}.transferSpec()
	return cmp.Or(j.checkPasses(), err)
}

// checkSettings is the part of Check that applies to every request.
func (j *Job) checkSettings() error {
	if len(j.Sources) == 0 {
		return Usage("there is no source", "name at least one")
	}
	morePaths := len(j.Via)+len(j.Bind) > 0
	switch {
	case len(j.Sources) > job.MaxOperands:
		return Usage(fmt.Sprintf("there are more than %d sources", job.MaxOperands), "use {FilesFrom}")
	case j.MaxDelete != nil && *j.MaxDelete < 0:
		return Usage("{MaxDelete} is negative", "give the most files that may be removed")
	case j.Selected && len(j.Sources) > 1:
		return Usage("{FilesFrom} is relative to one source, and there are several", "name only the directory that the list starts from")
	case !j.Sets && (j.Base != "" || j.Members != "" || j.AllowIncomplete):
		return Usage("{Base}, {Members} and {AllowIncomplete} are for sets", "add {Sets}")
	case morePaths && j.Sources[0].IsLocal() && j.Dest.IsLocal():
		return Usage("{Via} and {Bind} are for a job with a server", "leave them out")
	case morePaths && cmp.Or(j.Transport, "tcp") != "tcp":
		return Usage("further paths carry TCP, and another transport is named", "leave out {Transport}")
	case j.Overwrite && j.BackupDir != "":
		return Usage("{Overwrite} and {BackupDir} conflict", "give only one of them")
	case j.BackupDir != "" && j.Dest.IsForeign():
		return Usage("{BackupDir} needs haul at the destination", "leave it out, or use a haul:// or ssh location")
	case path.Clean(j.BackupDir) == "." && j.BackupDir != "", strings.Contains(j.BackupDir, "\x00"), len(j.BackupDir) > job.MaxPath:
		return Usage("{BackupDir} names no directory of its own", "give one such as old, or ../old")
	case j.BytesPerSecond < 0:
		return Usage("{BytesPerSecond} is negative", "give a rate such as 50MB/s")
	case j.AllowPrivileged && !j.Dest.IsLocal() && j.Dest.Scheme != SSH:
		return Usage("{AllowPrivileged} is the receiving side's to give, and that is the server", "start `haul serve DIR` with it instead")
	}
	for _, source := range j.Sources {
		if source.At("") != j.Sources[0].At("") {
			return Usage("the sources are on different hosts", "run one command for each host")
		}
	}
	_, err := filter.Compile(j.Rules)
	return cmp.Or(j.checkSelection(), j.checkLink(), j.rdmaMarking().Check(), j.checkSettling(), j.checkSkips(), err)
}

func (j *Job) checkLink() error {
	source := j.Sources[0]
	switch {
	case j.Relay && (source.IsLocal() || j.Dest.IsLocal()):
		return Usage("{Relay} is for a job between two servers", "leave it out")
	case source.IsForeign() && j.Dest.IsForeign():
		return Usage("a job between two servers needs haul at one of them", "run haul at one of the two sites")
	case j.servers() == 2 && len(j.Via)+len(j.Bind) > 0:
		return Usage("{Via} and {Bind} are for a job with one server", "leave them out, and have the servers advertise their addresses")
	case j.Transport != SSH:
		return drivers.CheckLink(j.Transport, j.Lanes)
	case j.servers() == 2 && (!j.Relay || source.Scheme != j.Dest.Scheme):
		return Usage("between two servers, {Transport} ssh needs {Relay} and two locations such as host:path", "leave it out")
	case source.Scheme != SSH && j.Dest.Scheme != SSH:
		return Usage("{Transport} ssh is for a location such as host:path", "leave it out")
	}
	return drivers.CheckLink("", j.Lanes)
}

func (j *Job) checkSettling() error {
	settling := j.Settle > 0 || j.Watch
	switch {
	case j.Settle < 0:
		return Usage("{Settle} is negative", "give a time such as 30s")
	case j.Shard != nil && (settling || j.RemoveSourceFiles):
		return Usage("shards must agree on one manifest, which {Settle}, {Watch} and {RemoveSourceFiles} would change", "leave out {Shard}")
	case j.Draining:
		return j.CheckRemoval()
	case settling && j.Sources[0].IsForeign():
		return Usage("{Settle} and {Watch} need haul at the source's end, to see what has settled", "use a haul:// or ssh location")
	}
	return nil
}

func (j *Job) checkPasses() error {
	switch {
	case j.Watch && j.Mode != job.Sync:
		return Usage("only a sync watches", "use {Sync}")
	case j.Watch && j.DryRun:
		return Usage("{Watch} and {DryRun} conflict", "try the first pass with {Settle} and {DryRun}")
	case j.Watch && j.RemoveSourceFiles && j.Selected:
		return Usage("{Watch} would miss the files of {FilesFrom} once they are removed", "choose them with {Rules}")
	case j.RemoveSourceFiles && j.Mode == job.Verify:
		return Usage("a verification removes nothing", "use {Sync}")
	case j.Draining && !j.RemoveSourceFiles && j.Skip.Existing:
		return errSkipsApartFromRemoval
	case j.RemoveSourceFiles:
		return j.CheckRemoval()
	}
	return nil
}

// CheckRemoval refuses a job after which it would not be safe to remove the sources.
func (j *Job) CheckRemoval() error {
	switch {
	case j.deletes():
		return Usage("{RemoveSourceFiles} and {Delete} conflict, as the next pass would remove the only copy", "give only one of them")
	case j.NoFsync:
		return Usage("{RemoveSourceFiles} needs the copies on stable storage", "leave out {NoFsync}")
	case j.Follow:
		return Usage("{RemoveSourceFiles} with {Follow} would remove files outside the source", "leave out one of them")
	case j.Sources[0].IsForeign() || j.Dest.IsForeign():
		return Usage("{RemoveSourceFiles} needs haul at both ends, to verify and flush the copies", "use a haul:// or ssh location")
	}
	return nil
}
