package rsync

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"haul/internal/job"
	"haul/internal/run"
)

// Command is a command line of rsync's, as haul carries it out.
type Command struct {
	// Help and Version ask for those in the place of a job.
	Help, Version bool

	Job    run.Job
	Caller run.Caller
	// FilesFrom, unless empty, names the file that the caller must open as Caller.List.
	FilesFrom string

	listOnly           bool
	timeout, stopAfter time.Duration
	verbosity          verbosity
	// ruleNotices came from reading the rules, and are shown when the command runs.
	ruleNotices []job.Event
}

// Environment is what a command line is read in.
type Environment struct {
	// Own has haul's own flags. Parse sets those that are among the arguments, and then calls Base.
	Own *pflag.FlagSet
	// Base returns the job and the caller that those flags ask for. It gets what rsync's options have asked for, to check them against that.
	Base func(asked run.Job) (run.Job, run.Caller, error)
	// Shell is the remote shell for a command line without -e.
	Shell string
	// Stdin is read for a file of rules that is named "-".
	Stdin io.Reader
}

// Parse reads rsync's arguments, and the files of rules that they name.
func Parse(args []string, env Environment) (*Command, error) {
	s := &settings{humanReadable: int(withCommas), shell: env.Shell}
	p := parser{options: s.table(), own: env.Own, rest: args}
	if err := p.parse(); err != nil {
		return nil, err
	}
	c := &Command{Help: s.help || slices.Equal(args, []string{"-h"}), Version: s.version}
	if (c.Help || c.Version) && len(p.operands) > 0 { // A script would take the exit code 0 for a job that was done.
		return nil, job.Usage("--help or --version came with operands, so nothing was done", "leave it out")
	} else if c.Help || c.Version {
		return c, nil
	}
	base, caller, err := env.Base(s.job)
	if err != nil {
		return nil, err
	}
	c.Job, c.Caller = withOwnFlags(s.job, base), caller
	if err := s.check(); err != nil {
		return nil, err
	}
	c.listOnly, c.FilesFrom = s.listOnly || len(p.operands) == 1, s.filesFrom
	c.timeout, c.stopAfter, c.verbosity = s.timeout, s.stopAfter, s.verbosity()
	if err := c.setOperands(p.operands); err != nil {
		return nil, err
	}
	c.setSelection(s)
	c.setMetadata(s)
	if err := c.setLink(s); err != nil {
		return nil, err
	}
	c.Job.Itemize = c.verbosity.needsEvents()
	if err := c.check(); err != nil {
		return nil, err
	}
	rules, err := s.readRules(env.Stdin)
	if err != nil {
		return nil, err
	}
	c.Job.Rules, c.ruleNotices = rules.Rules, rules.Notices
	return c, nil
}

// check refuses the settings that conflict once their defaults are known.
func (c *Command) check() error {
	switch j := &c.Job; {
	case j.Delete && j.Dirs == job.SkipDirs && !j.Recursive:
		return job.Usage("--delete does not work without --recursive (-r) or --dirs (-d)", "add one of them, or -a")
	case c.listOnly && (j.Relative || j.Selected):
		return cannotHonour("--relative (-R) or --files-from in a listing", "use -n -v with a destination")
	case c.Caller.Far.Command != "" && !c.Caller.Far.Stays:
		return cannotHonour("a path that begins with ~ together with --rsync-path", "write the absolute path")
	case c.Caller.Far.Command != "" && c.Caller.SSH.RemoteHaul != "":
		return job.Usage("--rsync-path and --remote-haul conflict", "give only one of them")
	}
	return nil
}

// withOwnFlags adds to a job the settings that only haul's own flags can give.
func withOwnFlags(j, own run.Job) run.Job {
	j.NoFsync, j.Overwrite, j.Settle = own.NoFsync, own.Overwrite, own.Settle
	j.Clear, j.Transport, j.Lanes, j.Relay, j.RetryFor = own.Clear, own.Transport, own.Lanes, own.Relay, own.RetryFor
	j.RDMADevice, j.RDMATrafficClass, j.RDMAServiceLevel = own.RDMADevice, own.RDMATrafficClass, own.RDMAServiceLevel
	j.Via, j.Bind = own.Via, slices.Concat(j.Bind, own.Bind)
	return j
}

// check refuses what haul cannot honour, and what rsync itself would refuse.
func (s *settings) check() error {
	switch {
	case len(s.refused) > 0:
		return cannotHonour(s.refused[0].flag, s.refused[0].remedy)
	case s.executability && !s.perms:
		return cannotHonour("--executability (-E) without -p", "use -p, perhaps with --chmod")
	case s.force && !s.job.Delete:
		return cannotHonour("--force without --delete", "add --delete, under which a file may replace a directory that holds something")
	case s.backup && s.job.BackupDir == "":
		return cannotHonour("--backup (-b) without --backup-dir", "add --backup-dir=DIR, which keeps old versions below DIR")
	case s.job.Preserve.ACLs && !s.perms:
		return cannotHonour("--acls (-A) with --no-perms", "leave out one of them, as an ACL holds the permissions")
	case s.itemize > 1:
		return cannotHonour("-ii", "use -i, which lists only what has changed")
	case s.oneFileSystem > 1:
		return cannotHonour("-xx", "use -x, which copies a mount point as an empty directory")
	case s.xattrs > 1:
		return cannotHonour("-XX", "use -X")
	case s.filesFrom != "" && s.relative == declined:
		return cannotHonour("--no-relative with --files-from", "leave it out, or name the files as sources")
	case strings.Contains(strings.Split(s.filesFrom, "/")[0], ":"):
		return cannotHonour("a --files-from list on another host", "fetch the list first, or write a local name with a colon as ./name")
	case len(slices.Compact(s.deleteTimes)) > 1:
		return job.Usage("only one of --delete-before, --delete-during and --delete-after may be given", "use --delete")
	}
	return lineFormat(s.outFormat).check()
}

func (c *Command) setOperands(operands []string) (err error) {
	c.Caller.Far.Stays = !slices.ContainsFunc(operands, homePattern.MatchString)
	switch {
	case len(operands) == 0:
		return job.Usage("rsync takes sources and a destination, but got none", seeHelp)
	case c.FilesFrom != "" && len(operands) != 2:
		return job.Usage("--files-from takes one source and a destination", "name the directory that the list starts from, and then DEST")
	case len(operands) > 1:
		last := len(operands) - 1
		c.Job.Dest, err = parseLocation(operands[last])
		if err != nil {
			return err
		}
		operands = operands[:last]
	}
	c.Job.Sources, err = parseSources(operands)
	return err
}

func (c *Command) setSelection(s *settings) {
	j := &c.Job
	j.Mode, j.MissingFailsAlone, j.NeedsParent = job.Copy, true, !s.mkpath
	j.FirstWins, j.KeepNamedLinks, j.UpdateFilesOnly = true, true, true
	j.Selected, j.OneFileSystem = s.filesFrom != "", s.oneFileSystem > 0
	j.RsyncList = j.Selected
	j.Recursive = j.Recursive || s.archive && !j.Selected
	j.Relative = s.relative == chosen && !j.Selected // A list's paths are always kept whole.
	j.Dirs = job.SkipDirs
	if s.dirs == chosen || s.dirs == byDefault && (j.Selected || c.listOnly) {
		j.Dirs = job.ShallowDirs
	}
	if !j.Delete {
		j.MaxDelete = nil
	}
}

func (c *Command) setMetadata(s *settings) {
	j := &c.Job
	j.Omit = job.Omit{
		Modes: !s.perms, Times: !s.times, DirTimes: s.omitDirTimes, LinkTimes: s.omitLinkTimes,
		Symlinks: !s.links && !j.Follow, HardLinks: !s.hardLinks, Forbidden: true,
	}
	j.Preserve.Xattrs = s.xattrs > 0
	j.Chmod = strings.Join(s.chmod, ",")
	if j.Preserve.Owner {
		j.Chown = s.chownUser
	}
	if j.Preserve.Group && s.chownGroup != "" {
		j.Chown += ":" + s.chownGroup
	}
	// As in rsync, the receiver does all that its account may. A server has its own say.
	j.AllowPrivileged = !isDaemon(j.Dest)
}

func (c *Command) setLink(s *settings) error {
	ssh := &c.Caller.SSH
	ssh.Shell = cmp.Or(s.shell, ssh.Shell)
	c.Caller.Far.Command = farCommand(s.farProgram)
	if s.timeout > 0 && c.Job.RetryFor >= 0 {
		c.Job.RetryFor = s.timeout
	}
	if s.addressFlag == "" {
		return nil
	}
	program, _, _ := strings.Cut(strings.TrimSpace(cmp.Or(ssh.Shell, "ssh")), " ")
	if c.hasDaemon() || path.Base(program) != "ssh" {
		return cannotHonour(s.addressFlag+" except for ssh", "leave it out, and write the host's address in the location")
	}
	ssh.Shell = cmp.Or(ssh.Shell, "ssh") + " " + s.addressFlag
	return nil
}

// pulls reports whether this host receives from another.
func (c *Command) pulls() bool { return !c.Job.Sources[0].IsLocal() && c.Job.Dest.IsLocal() }

// Output says where a command writes, and with what words.
type Output struct {
	Stdout, Stderr io.Writer
	// Explain returns a failure as the user is to see it.
	Explain func(error) error
}

// Refuse shows why a command line cannot be carried out, and returns its ExitCode.
func (o Output) Refuse(err error) error {
	return (&printer{Output: o}).fail(err, exitUsage)
}

// Run carries the command out and shows what happens. It returns nil or an ExitCode. Only a signal may end ctx.
func (c *Command) Run(ctx context.Context, runner *run.Runner, o Output) error {
	limited := ctx
	if c.stopAfter > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeoutCause(ctx, c.stopAfter, errOutOfTime)
		defer cancel()
	}
	p := &printer{Output: o, command: c, verbosity: c.verbosity, started: time.Now()}
	for _, notice := range c.ruleNotices {
		p.notice(notice)
	}
	caller := c.Caller
	caller.OnEvent = p.event
	var summary job.Summary
	var err error
	if c.listOnly {
		err = p.list(limited, runner, caller)
	} else {
		summary, err = runner.Run(limited, c.Job, caller)
		p.finish(summary, run.RanToEnd(err) || errors.Is(err, job.ErrNoSource) || job.AsError(err).Topic == job.DeletionRefused)
	}
	if err == nil {
		return nil
	}
	code := c.exitCode(ctx, summary, err)
	if errors.Is(err, job.ErrPartial) && ctx.Err() == nil { // Each failure has been shown.
		err = nil
	}
	return p.fail(err, code)
}
