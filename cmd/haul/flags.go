package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/units"
)

// clientFlags are the flags of the client commands. Each command adds the groups
// that it takes, and the rest stay zero.
type clientFlags struct {
	job                  run.Job
	caller               run.Caller
	json, quiet, verbose bool
	delta, wholeFile     bool
	rules                []ruleArgument
	filesFrom            string
	transport            string
	bwlimit              string
	maxDelete            int64
	shards               shardFlags
	detach               bool
}

// addCommon adds what every client command takes.
func (f *clientFlags) addCommon(fs *pflag.FlagSet) {
	fs.SortFlags = false
	f.addLogin(fs)
	f.addSSH(fs)
	fs.BoolVar(&f.json, "json", false, "write one JSON object a line, the summary last")
}

// addLogin adds the flags that say how to log in at a server.
func (f *clientFlags) addLogin(fs *pflag.FlagSet) {
	fs.StringArrayVar(&f.caller.TokenFiles, "token-file", nil, "read a server's token from `FILE` (repeatable; also $HAUL_TOKEN)")
	fs.StringVar(&f.caller.PasswordFile, "password-file", "", "read the password of a location's user from `FILE` (also $HAUL_PASSWORD)")
	fs.StringVar(&f.caller.CertFile, "cert", "", "log in with the client certificate in `FILE`")
	fs.StringVar(&f.caller.KeyFile, "key", "", "read that certificate's key from `FILE` (default: the same file)")
	fs.StringVar(&f.caller.CAFile, "ca-file", "", "without a token, trust the certificates in `FILE` instead of the system's")
}

func (f *clientFlags) addVerbosity(fs *pflag.FlagSet) {
	fs.BoolVarP(&f.quiet, "quiet", "q", false, "print only errors and differences")
	fs.BoolVarP(&f.verbose, "verbose", "v", false, "also print each change and tuning decision")
}

// addSelection adds the flags that choose a source's entries.
func (f *clientFlags) addSelection(fs *pflag.FlagSet) {
	f.addFilters(fs)
	fs.StringVar(&f.filesFrom, "files-from", "", "take only the paths in `FILE`, relative to SRC (- is standard input)")
	fs.BoolVarP(&f.job.From0, "from0", "0", false, "the entries of --files-from and of files of rules end with NUL, not newline")
}

func (f *clientFlags) addFilters(fs *pflag.FlagSet) {
	f.addRules(fs)
	fs.BoolVarP(&f.job.OneFileSystem, "one-file-system", "x", false, "do not descend into other file systems")
	fs.BoolVarP(&f.job.Follow, "copy-links", "L", false, "follow symlinks in the source")
}

func (f *clientFlags) addBase(fs *pflag.FlagSet) {
	fs.StringVar(&f.job.Base, "base", "", "the `DIR` at the roots' end that holds whole sets, and that their layout is relative to")
}

// addSets adds the flags with which a copy takes sets.
func (f *clientFlags) addSets(fs *pflag.FlagSet) {
	fs.BoolVar(&f.job.Sets, "set", false, "each SRC is the root of a many-file set: copy it and exactly its members")
	f.addBase(fs)
	fs.StringVar(&f.job.Members, "members", "", "take only the members with these `NUMBERS`, such as 0-15,40")
	fs.BoolVar(&f.job.AllowIncomplete, "allow-incomplete", false, "take what there is of a set that lacks members")
}

func (f *clientFlags) addDryRun(fs *pflag.FlagSet) {
	fs.BoolVarP(&f.job.DryRun, "dry-run", "n", false, "list what would change, and change nothing")
}

// addTransfer adds the flags of commands that move data.
func (f *clientFlags) addTransfer(fs *pflag.FlagSet) {
	o := &f.job
	f.addDryRun(fs)
	fs.BoolVarP(&o.Checksum, "checksum", "c", false, "compare files of equal size by content, not by time")
	fs.BoolVarP(&o.Update, "update", "u", false, "keep files that are newer at the destination")
	f.addSkips(fs)
	f.addSelection(fs)
	fs.BoolVarP(&o.Preserve.Owner, "owner", "o", false, "keep owners (the receiving end needs --allow-privileged)")
	fs.BoolVarP(&o.Preserve.Group, "group", "g", false, "keep groups")
	fs.BoolVar(&o.Preserve.NumericIDs, "numeric-ids", false, "match users and groups by number, not by name")
	fs.BoolVarP(&o.Preserve.Xattrs, "xattrs", "X", false, "keep extended attributes")
	fs.BoolVarP(&o.Preserve.ACLs, "acls", "A", false, "keep POSIX access control lists")
	f.addMetadata(fs)
	fs.BoolVar(&o.AllowPrivileged, "allow-privileged", false, "when receiving, set owners, setuid and setgid bits and privileged attributes")
	fs.BoolVar(&o.NoFsync, "no-fsync", false, "do not wait for data to reach stable storage")
	fs.BoolVar(&f.delta, "delta", false, "send only the changed parts of a file (default: where that pays)")
	fs.BoolVarP(&f.wholeFile, "whole-file", "W", false, "send a changed file whole")
	fs.BoolVarP(&o.Compress, "compress", "z", false, "compress data where it shrinks and the processor keeps up")
	f.addSettle(fs)
	f.addRoute(fs)
	f.addRelay(fs)
	f.addDetach(fs)
	f.shards.add(fs)
	f.addRecords(fs)
	f.addVerbosity(fs)
	f.addCommon(fs)
}

// addRoute adds the flags that say which way a job's data goes, how fast, and for how long it tries.
func (f *clientFlags) addRoute(fs *pflag.FlagSet) {
	f.addLink(fs)
	fs.StringArrayVar(&f.job.Via, "via", nil, "also reach the server at `HOST[:PORT]`, and stripe over all paths (repeatable)")
	fs.StringArrayVar(&f.job.Bind, "bind", nil, "send from this host's address `ADDR` (repeatable)")
	f.addRetry(fs)
	fs.StringVar(&f.bwlimit, "bwlimit", "", "send at most `RATE`, such as 50MB/s or 400Mbit/s (0 is no cap)")
}

func (f *clientFlags) addRetry(fs *pflag.FlagSet) {
	addDuration(fs, &f.job.RetryFor, "retry-for", run.DefaultRetryFor, "once a job has started, try to reconnect for `DURATION` (0 is never)")
}

func (f *clientFlags) addSettle(fs *pflag.FlagSet) {
	addDuration(fs, &f.job.Settle, "settle", 0, "take only files, and complete sets, that have not changed for `DURATION`")
	fs.BoolVar(&f.job.RemoveSourceFiles, "remove-source-files", false, "remove each file, and each set as a whole, once its copy is verified and durable")
	fs.StringVar(&f.job.BackupDir, "backup-dir", "", "move what is replaced or deleted into `DIR`, relative to DST (with --remove-source-files: haul-backup/DATE)")
	fs.BoolVar(&f.job.Overwrite, "overwrite", false, "with --remove-source-files, keep only the latest version of a file that is made again")
}

func (f *clientFlags) addWatch(fs *pflag.FlagSet) {
	fs.BoolVar(&f.job.Watch, "watch", false, "keep running, send what has settled, and keep logs current (--settle is then "+run.DefaultSettle.String()+" by default)")
}

func (f *clientFlags) addRelay(fs *pflag.FlagSet) {
	fs.BoolVar(&f.job.Relay, "relay", false, "between two servers, send the data through this host")
}

// addLink adds the flags that say how data crosses.
func (f *clientFlags) addLink(fs *pflag.FlagSet) {
	o := &f.job
	fs.BoolVar(&o.Clear, "clear", false, "send file data unencrypted (the server needs --allow-clear)")
	fs.StringVar(&f.transport, "transport", "auto", "carry data over `NAME`: auto, rdma, rdma-ud, tcp, quic, udp or, for host:path, ssh")
	f.addRDMA(fs)
	fs.IntVar(&o.Lanes, "lanes", 0, fmt.Sprintf("use `N` connections or queue pairs, at most %d (default: tuned to the link)", run.MaxLanes))
}

func (f *clientFlags) addRDMA(fs *pflag.FlagSet) {
	addRDMA(fs, &f.job.RDMADevice, &f.job.RDMATrafficClass, &f.job.RDMAServiceLevel)
}

func addRDMA(fs *pflag.FlagSet, device *string, class, level **int) {
	fs.StringVar(device, "rdma-device", "", "use `DEVICE[:PORT]` for RDMA (default: the one on the route to the peer)")
	fs.Func("rdma-traffic-class", "send RDMA packets with traffic class `N`, which is 4 × DSCP + ECN (default: the host's for RoCE)", setNumber(class))
	fs.Func("rdma-service-level", "send RDMA packets with service level `N` (default: the host's for RoCE)", setNumber(level))
}

// setNumber parses a flag for which 0 differs from leaving it out.
func setNumber(to **int) func(string) error {
	return func(text string) error {
		number, err := strconv.Atoi(text)
		if err != nil {
			return errors.New("it is no decimal number")
		}
		*to = &number
		return nil
	}
}

func (f *clientFlags) addDeletion(fs *pflag.FlagSet) {
	fs.BoolVar(&f.job.Delete, "delete", false, "remove from DST what SRC lacks, sparing excluded files")
	fs.BoolVar(&f.job.DeleteExcluded, "delete-excluded", false, "--delete, and also remove from DST what is excluded")
	fs.Int64Var(&f.maxDelete, "max-delete", 0, "let --delete remove up to `N` files, and refuse more")
}

// finish checks the parsed flags, and completes the job and the caller from them and from the environment.
func (f *clientFlags) finish(fs *pflag.FlagSet) (err error) {
	o, c := &f.job, &f.caller
	if err := f.check(fs); err != nil {
		return err
	}
	o.Shard, err = f.shards.parse(fs, os.Getenv)
	if err != nil {
		return err
	}
	if fs.Changed("bwlimit") {
		rate, err := units.ParseRate(f.bwlimit)
		if err != nil {
			return config.InFlag("--bwlimit", err)
		}
		o.BytesPerSecond = rate
	}
	if fs.Changed("max-delete") {
		o.MaxDelete = &f.maxDelete
	}
	if name := strings.ToLower(f.transport); name != "auto" {
		o.Transport = name
	}
	if fs.Changed("retry-for") && o.RetryFor == 0 {
		o.RetryFor = -1
	}
	if fs.Changed("settle") && o.Settle == 0 {
		o.Settle = time.Nanosecond // Zero would turn settling off, and sets must still be complete.
	}
	if f.delta {
		o.Delta = job.AlwaysDelta
	} else if f.wholeFile {
		o.Delta = job.NeverDelta
	}
	o.Itemize, o.Selected = f.verbose, f.filesFrom != ""
	c.Password = os.Getenv("HAUL_PASSWORD")
	c.SSH.Shell, c.SSH.Stderr = cmp.Or(c.SSH.Shell, os.Getenv("HAUL_RSH")), os.Stderr
	if onTerminal() {
		c.AskPassword = func(user string) (string, error) { return askPassword("Password for " + user + ": ") }
	}
	for line := range strings.Lines(os.Getenv("HAUL_TOKEN")) {
		if token := strings.TrimSpace(line); token != "" {
			c.Tokens = append(c.Tokens, token)
		}
	}
	return nil
}

func (f *clientFlags) check(fs *pflag.FlagSet) error {
	switch {
	case f.quiet && f.verbose:
		return job.Usage("--quiet and --verbose conflict", "give only one of them")
	case f.caller.KeyFile != "" && f.caller.CertFile == "":
		return job.Usage("--key does nothing without --cert", "add --cert FILE, or leave it out")
	case fs.Changed("job") && !fs.Changed("shard") && !f.detach:
		return job.Usage("--job does nothing without --shard or --detach", "add one of them, or leave it out")
	case fs.Changed("job") && f.detach && f.shards.job == "":
		return job.Usage("--job is empty", "give the job a name, or leave it out")
	case f.detach && f.verbose:
		return job.Usage("a detached job has no terminal for --verbose", "use --log-file to keep each change")
	case f.delta && f.wholeFile:
		return job.Usage("--delta and --whole-file conflict", "give only one of them")
	case fs.Changed("max-delete") && !f.job.Delete && !f.job.DeleteExcluded:
		return job.Usage("--max-delete does nothing without --delete", "add --delete, or leave it out")
	case f.maxDelete < 0:
		return job.Usage("--max-delete is negative", "give the most files that may be removed")
	case fs.Changed("files-from") && f.filesFrom == "":
		return job.Usage("--files-from is empty", "name a file, or - for standard input")
	case fs.Changed("members") && f.job.Members == "", fs.Changed("base") && f.job.Base == "":
		return job.Usage("--members or --base is empty", "give it a value, or leave it out")
	case fs.Changed("backup-dir") && f.job.BackupDir == "":
		return job.Usage("--backup-dir is empty", "name a directory, or leave it out")
	case f.job.Overwrite && !f.job.RemoveSourceFiles:
		return job.Usage("--overwrite does nothing without --remove-source-files", "leave it out: any other job replaces a file that differs")
	case f.job.From0 && f.filesFrom == "" && f.caller.Records.FailedList == "" && !fs.Changed("exclude-from") && !fs.Changed("include-from") && !fs.Changed("filter"):
		return job.Usage("--from0 does nothing without --files-from", "add --files-from FILE, or leave it out")
	}
	return nil
}
