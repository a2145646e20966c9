package rsync

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/run"
)

// settings is what the options have said, before it is checked as a whole.
type settings struct {
	// job has the options that mean just what a field of it does.
	job run.Job

	// archive says that -a has implied -r, which --files-from takes back.
	archive                         bool
	links, perms, times, hardLinks  bool
	omitDirTimes, omitLinkTimes     bool
	dirs, relative                  choice
	executability, force, backup    bool
	mkpath, listOnly                bool
	chmod                           []string
	chownUser, chownGroup           string
	rules                           []func(*filter.Parser) error
	partialDir, filesFrom           string
	deleteTimes                     []string
	oneFileSystem, xattrs           int
	shell, farProgram, addressFlag  string
	timeout, stopAfter              time.Duration
	verbose, itemize, humanReadable int
	quiet, stats, progress          bool
	info                            map[infoItem]int
	outFormat                       string
	help, version                   bool
	// refused has the options that haul cannot honour. A later --no-NAME takes one out again.
	refused []typedRefusal
}

// choice is a setting whose default depends on other options.
type choice int

const (
	byDefault choice = iota
	chosen
	declined
)

// table has all of rsync's options. They write to s.
func (s *settings) table() table {
	return slices.Concat(s.honoured(), s.refusedOptions())
}

func (s *settings) honoured() table {
	return slices.Concat(s.keepOptions(), s.selectOptions(), s.skipOptions(), s.deleteOptions(), s.linkOptions(), s.outputOptions())
}

// keepOptions say what is kept of an entry, beside its contents.
func (s *settings) keepOptions() table {
	keep := &s.job.Preserve
	return table{
		{names: "archive a", help: "the same as -rlptgoD", set: does(s.setArchive)},
		{names: "recursive r", help: "copy what directories hold", set: on(&s.job.Recursive), unset: off(&s.job.Recursive, &s.archive)},
		negatable("links l", "copy symlinks as symlinks", &s.links),
		plain("copy-links L", "copy what symlinks point to", &s.job.Follow),
		negatable("hard-links H", "keep hard links", &s.hardLinks),
		negatable("perms p", "keep permissions", &s.perms),
		plain("executability E", "keep execute permissions (only with -p)", &s.executability),
		{names: "chmod", value: "MODES", help: "change permissions, as in Dg+s,ug+rw,Fo-x", set: appendTo(&s.chmod)},
		{names: "acls A", help: "keep ACLs, and permissions", set: on(&keep.ACLs, &s.perms), unset: off(&keep.ACLs)},
		counted("xattrs X", "keep extended attributes", &s.xattrs),
		negatable("owner o", "keep owners, where root receives", &keep.Owner),
		negatable("group g", "keep groups", &keep.Group),
		negatable("numeric-ids", "match users and groups by number", &keep.NumericIDs),
		{names: "chown", value: "USER:GROUP", help: "give every entry this owner or group", set: s.setChown},
		{names: "D", help: "the same as --devices --specials", set: on(&keep.Devices, &keep.Specials), unset: off(&keep.Devices, &keep.Specials)},
		negatable("devices", "copy devices, where root receives", &keep.Devices),
		negatable("specials", "copy named pipes and sockets", &keep.Specials),
		negatable("times t", "keep modification times", &s.times),
		negatable("omit-dir-times O", "but not those of directories", &s.omitDirTimes),
		negatable("omit-link-times J", "but not those of symlinks", &s.omitLinkTimes),
		{names: "sparse S", help: "keep holes (haul always does)", set: always},
	}
}

// selectOptions say which entries are offered, and where they go.
func (s *settings) selectOptions() table {
	return table{
		chooses("dirs d", "copy directories without what they hold", &s.dirs),
		chooses("relative R", "keep each source's whole path", &s.relative),
		negatable("mkpath", "make the directories above DEST", &s.mkpath),
		counted("one-file-system x", "do not enter mount points", &s.oneFileSystem),
		{names: "exclude", value: "PATTERN", help: "leave out what matches", set: s.addRule(excludePattern)},
		{names: "include", value: "PATTERN", help: "keep what matches, despite a later rule", set: s.addRule(includePattern)},
		{names: "exclude-from", value: "FILE", help: "read --exclude patterns from FILE", set: s.addRule(excludeFile)},
		{names: "include-from", value: "FILE", help: "read --include patterns from FILE", set: s.addRule(includeFile)},
		{names: "filter f", value: "RULE", help: "add a rule, such as '- *.tmp' or '+ keep/'", set: s.addRule(filterRule)},
		{names: "files-from", value: "FILE", help: "take only the paths in FILE", set: nonEmpty("--files-from", &s.filesFrom)},
		negatable("from0 0", "items in those files end with NUL", &s.job.From0),
		plain("list-only", "list the sources, and copy nothing", &s.listOnly),
	}
}

// skipOptions say which of the offered files are sent.
func (s *settings) skipOptions() table {
	j := &s.job
	return table{
		plain("dry-run n", "change nothing", &j.DryRun),
		negatable("checksum c", "compare files by contents, not by time", &j.Checksum),
		plain("update u", "skip files that are newer at DEST", &j.Update),
		plain("ignore-times I", "do not skip a file for its equal time", &j.IgnoreTimes),
		plain("size-only", "skip files of equal size", &j.SizeOnly),
		plain("existing ignore-non-existing", "skip what DEST lacks", &j.Skip.Missing),
		plain("ignore-existing", "skip what DEST has", &j.Skip.Existing),
		{names: "min-size", value: "SIZE", help: "skip smaller files", set: s.setMinSize},
		{names: "max-size", value: "SIZE", help: "skip larger files", set: s.setMaxSize},
		{names: "link-dest", value: "DIR", help: "hard-link to unchanged files in DIR", set: appendTo(&j.LinkDest)},
	}
}

// deleteOptions say what is removed, and what is kept of it.
func (s *settings) deleteOptions() table {
	j := &s.job
	return table{
		plain("delete", "at the end, remove from DEST what the source lacks", &j.Delete),
		{names: "delete-before", help: "the same as --delete", set: s.deleteAt("before")},
		{names: "delete-during del delete-delay", help: "the same as --delete", set: s.deleteAt("during")},
		{names: "delete-after", help: "the same as --delete", set: s.deleteAt("after")},
		{names: "delete-excluded", help: "also remove what the rules exclude", set: on(&j.Delete, &j.DeleteExcluded)},
		{names: "max-delete", value: "NUM", help: "remove nothing if more than NUM files would go", set: s.setMaxDelete},
		{names: "ignore-errors", help: "delete though other files fail (haul always does)", set: always},
		negatable("force", "let a file replace a directory (only with --delete)", &s.force),
		negatable("backup b", "keep old versions (only with --backup-dir)", &s.backup),
		{names: "backup-dir", value: "DIR", help: "move what is replaced or deleted into DIR", set: nonEmpty("--backup-dir", &j.BackupDir)},
		plain("remove-source-files", "remove each file once its copy is verified", &j.RemoveSourceFiles),
	}
}

// linkOptions say how the other end is reached, and how data travels.
func (s *settings) linkOptions() table {
	j := &s.job
	return table{
		{names: "rsh e", value: "COMMAND", help: "log in with COMMAND (also $RSYNC_RSH)", set: store(&s.shell)},
		{names: "rsync-path", value: "COMMAND", help: "start the far end so, with haul in place of rsync", set: store(&s.farProgram)},
		{names: "ipv4 4", help: "give ssh -4", set: does(func() { s.addressFlag = "-4" })},
		{names: "ipv6 6", help: "give ssh -6", set: does(func() { s.addressFlag = "-6" })},
		{names: "address", value: "ADDRESS", help: "send from this host's ADDRESS", set: appendTo(&j.Bind)},
		{names: "bwlimit", value: "RATE", help: "send at most RATE a second: KiB, or as in 50m", set: s.setRate, unset: func() { j.BytesPerSecond = 0 }},
		{names: "timeout", value: "SECONDS", help: "give up on an end that is lost for so long", set: s.setTimeout, unset: func() { s.timeout = 0 }},
		{names: "stop-after time-limit", value: "MINUTES", help: "stop the job after so long", set: s.setStopAfter},
		negatable("compress z", "compress data on the network, with zstd", &j.Compress),
		{names: "compress-choice zc", value: "NAME", help: "zstd, auto or none", set: s.setCompression},
		{
			names: "whole-file W", help: "send a changed file whole",
			set: does(func() { j.Delta = job.NeverDelta }), unset: func() { j.Delta = job.AlwaysDelta },
		},
		{names: "partial", help: "resume unfinished files (haul always does)", set: always},
		{names: "partial-dir", value: "DIR", help: "the same, and leave out a directory of that name", set: store(&s.partialDir)},
		{names: "fsync", help: "flush each file (haul always does)", set: always},
		{names: "secluded-args protect-args s", help: "keep names from the far shell (haul always does)", set: always},
		{names: "inc-recursive i-r", help: "copy while the scan goes on (haul always does)", set: always},
		{names: "no-motd", help: "print no server's greeting (haul has none)", set: always},
	}
}

func (s *settings) outputOptions() table {
	return table{
		counted("verbose v", "list what is copied; twice, also tuning decisions", &s.verbose),
		plain("quiet q", "print only errors", &s.quiet),
		counted("itemize-changes i", "list each change, with its reason", &s.itemize),
		{names: "out-format log-format", value: "FORMAT", help: "list each change so, with %i %n %L %l %o %t %p", set: store(&s.outFormat)},
		plain("stats", "print counts at the end", &s.stats),
		negatable("progress", "show the whole job's progress", &s.progress),
		plain("P", "the same as --partial --progress", &s.progress),
		{names: "info", value: "ITEMS", help: "choose output, as in progress2,stats1,name0", set: s.setInfo},
		counted("human-readable h", "print sizes as in 1.23M; twice, in units of 1024", &s.humanReadable),
		plain("version V", "print haul's version", &s.version),
		plain("help", "print this help", &s.help),
	}
}

func (s *settings) setArchive() {
	keep := &s.job.Preserve
	s.archive, s.links, s.perms, s.times = true, true, true, true
	keep.Group, keep.Owner, keep.Devices, keep.Specials = true, true, true, true
}

func (s *settings) deleteAt(when string) func(string) error {
	return does(func() {
		s.job.Delete = true
		s.deleteTimes = append(s.deleteTimes, when)
	})
}

// Options lists the options that haul honours, for the help.
func Options() string {
	var text strings.Builder
	for _, o := range new(settings).honoured() {
		usage := strings.TrimSuffix(o.flag()+"="+o.value, "=")
		if names := strings.Fields(o.names); len(names) > 1 && len(names[len(names)-1]) == 1 {
			usage += ", -" + names[len(names)-1]
		}
		fmt.Fprintf(&text, "  %-26s %s\n", usage, o.help)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

// plain is an option that turns something on, and has no --no- form.
func plain(names, help string, setting *bool) option {
	return option{names: names, help: help, set: on(setting)}
}

func negatable(names, help string, setting *bool) option {
	return option{names: names, help: help, set: on(setting), unset: off(setting)}
}

// counted is an option that means more when it is repeated.
func counted(names, help string, count *int) option {
	return option{names: names, help: help, set: does(func() { *count++ }), unset: func() { *count = 0 }}
}

func chooses(names, help string, setting *choice) option {
	return option{names: names, help: help, set: does(func() { *setting = chosen }), unset: func() { *setting = declined }}
}

// always is for an option that asks for what haul does in any case.
func always(string) error { return nil }

func does(action func()) func(string) error {
	return func(string) error {
		action()
		return nil
	}
}

func on(settings ...*bool) func(string) error {
	return does(func() {
		for _, setting := range settings {
			*setting = true
		}
	})
}

func off(settings ...*bool) func() {
	return func() {
		for _, setting := range settings {
			*setting = false
		}
	}
}

func store(setting *string) func(string) error {
	return func(value string) error {
		*setting = value
		return nil
	}
}

func nonEmpty(flag string, setting *string) func(string) error {
	return func(value string) error {
		if value == "" {
			return job.Usage(flag+" is empty", "give it a value, or leave it out")
		}
		*setting = value
		return nil
	}
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}
