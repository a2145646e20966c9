package main

import (
	"context"

	"haul/internal/job"
)

// flagNames has the command line's word for each setting that a job.SettingError may name.
var flagNames = job.SettingNames{
	"AllowIncomplete": "--allow-incomplete", "AllowPrivileged": "--allow-privileged", "AlwaysDelta": "--delta", "BackupDir": "--backup-dir",
	"Base": "--base", "Bind": "--bind", "BytesPerSecond": "--bwlimit", "Clear": "--clear", "Compress": "--compress", "Delete": "--delete",
	"DryRun": "--dry-run", "FilesFrom": "--files-from", "Follow": "-L", "MaxDelete": "--max-delete", "Members": "--members",
	"NoFsync": "--no-fsync", "Overwrite": "--overwrite", "Password": "HAUL_PASSWORD", "PasswordFile": "--password-file", "Recursive": "-r",
	"Relay": "--relay", "RemoveSourceFiles": "--remove-source-files", "Rules": "--include and --exclude", "Sets": "--set",
	"Settle": "--settle", "Shard": "--shard", "TokenFiles": "--token-file", "Transport": "--transport", "Verify": "--verify",
	"Via": "--via", "Watch": "--watch", "From0": "--from0", "Tokens": "HAUL_TOKEN", "algorithm": "--algo", "list": "--check",

	"Chmod": "--chmod", "Chown": "--chown", "Omit.Modes": "--no-perms", "Omit.Times": "--no-times", "Preserve.Devices": "--devices", "Preserve.Specials": "--specials",

	"At": "--at", "CAFile": "--ca-file", "Detach": "--detach", "Name": "--job", "RetryFor": "--retry-for", "TrustServer": "--trust-server",

	"OneFileSystem": "--one-file-system", "Relative": "--relative",
	"FailedList": "--failed-list", "Manifest": "--manifest", "LogFile": "--log-file", "SizeOnly": "--size-only",

	"Preserve.ACLs": "--acls", "Preserve.Group": "--group", "Preserve.Owner": "--owner", "Preserve.Xattrs": "--xattrs",
	"Skip.Existing": "--ignore-existing", "Skip.SmallerThan": "--min-size", "Skip.LargerThan": "--max-size", "LinkDest": "--link-dest",
	"Copy with Sets": "`haul cp --set`", "RemoveSets": "`haul set rm`", "Sync": "`haul sync`", "server.Options.Peers": "--peer",
}

// explain returns a failure as the user is to see it, with flags for the settings that it names.
// If a signal has ended ctx it returns that instead, because the failure may only follow from it.
func explain(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return flagNames.Apply(err)
}
