package ftp

import (
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// noInode stands for the directory of a staging name, since FTP shows no inode numbers.
var noInode storage.FileID

func newStagingName(e *job.Entry) string { return staging.NewName(noInode, e, staging.DataSuffix) }

func isStagingName(name string) bool { return staging.IsName(noInode, name) }

// isFromElsewhere reports whether a staging name's owner is on another host or in another container, where its process cannot be seen.
func isFromElsewhere(name string) bool { return !staging.OwnerOf(name).Local() }

// heartbeatOf returns the name by which the owner of a staging name shows that it is alive.
func heartbeatOf(name string) string { return staging.HeartbeatName(staging.OwnerOf(name)) }
