package ftp

import (
	"fmt"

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

// removeOwn removes something that haul has made on the server, by DELE or RMD, after
// the commands ahead. It fails only if the server cannot be asked.
func (c *Client) removeOwn(verb, file string, ahead ...string) error {
	replies, err := c.exchange(c.cleanupCtx, append(ahead, verb+" "+file)...)
	if err == nil {
		c.reportIfLeft(file, replies[len(ahead)])
	}
	return err
}

// reportIfLeft takes the reply to a removal, and tells the user once if the login may not remove what haul makes.
func (c *Client) reportIfLeft(file string, removal reply) {
	if removal.ok() {
		return
	}
	seen, _ := c.probe(c.cleanupCtx, file) // If the server is lost, the job says so.
	if seen[file].exists {
		c.noticeOnce("left", fmt.Sprintf("haul cannot remove its temporary files, such as %s (%v); have the %s* names removed on the server", c.URL+file, removal, ownPrefix))
	}
}
