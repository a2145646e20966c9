package rsync

import (
	"slices"
	"strings"

	"haul/internal/job"
)

// refusal is an option of rsync's that haul cannot honour.
type refusal struct {
	names string
	form  form
	// remedy also says why, where that is not plain.
	remedy string
}

// form says how a refused option is written.
type form int

const (
	bare form = iota
	valued
	// withNo and valuedWithNo also have a --no- form, which haul can honour.
	withNo
	valuedWithNo
)

const (
	keepRsync    = "keep rsync for this job, or leave it out"
	tunesItself  = "leave it out, as haul chooses that by itself"
	neverInPlace = "leave it out: haul replaces a file only when the new version is whole, and sends only what has changed or is missing"
	wholeLinks   = "use -l to copy all symlinks as they are, or -L to follow all"
	noBatches    = "haul has no batch files; run one job for each destination"
	noDaemon     = "run `haul serve DIR`, and give its clients a location such as haul://host/path"
	fixedStreams = "leave it out: haul writes errors to standard error and the rest to standard output, a line at a time"
)

var refusals = []refusal{
	{"inplace", withNo, neverInPlace},
	{"append", withNo, neverInPlace},
	{"append-verify", bare, neverInPlace},
	{"no-partial", bare, "leave it out; `haul clean DEST` removes the hidden files of a job that was cut"},
	{"delay-updates", withNo, "leave it out: each file gets its name as soon as it is whole, and a set of files only when all of it is"},
	{"temp-dir T", valued, "leave it out, as haul writes each file under a hidden name beside its final one"},
	{"preallocate", bare, tunesItself},
	{"no-sparse no-S", bare, "leave it out, as haul always keeps holes"},
	{"suffix", valued, "use --backup-dir=DIR alone, which keeps old versions under their own names"},
	{"compare-dest", valued, "use --link-dest, which also takes no room for unchanged files"},
	{"copy-dest", valued, "use --link-dest, or leave it out"},
	{"fuzzy y", withNo, "leave it out, and a renamed file is sent whole"},
	{"modify-window @", valued, "leave it out, as haul compares times to the precision that the destination keeps"},

	{"prune-empty-dirs m", withNo, "leave it out, and run `find DEST -type d -empty -delete` afterwards"},
	{"cvs-exclude C", bare, "name what is to be left out with --exclude or --exclude-from"},
	{"F", bare, "haul reads no rules from the directories that it copies; put them in one file for --exclude-from"},
	{"no-implied-dirs no-i-d", bare, keepRsync},
	{"old-dirs old-d", bare, "use --dirs"},
	{"ignore-missing-args", bare, "leave it out: a missing source fails alone, with exit code 23, and the rest is copied"},
	{"delete-missing-args", bare, "leave it out, and remove such a name with `haul rm`"},
	{"remove-sent-files", bare, "use --remove-source-files"},
	{"no-ignore-errors", bare, "leave it out: haul spares what lies below a directory that it cannot read, and deletes elsewhere"},

	{"copy-unsafe-links", bare, wholeLinks},
	{"safe-links", bare, wholeLinks},
	{"munge-links", withNo, wholeLinks},
	{"copy-dirlinks k", bare, wholeLinks},
	{"keep-dirlinks K", bare, "haul follows no symlink inside the destination; copy into the directory that it points to"},
	{"insecure-links", withNo, keepRsync},
	{"confine-root", valued, "use `haul serve DIR`, which confines its clients to DIR"},
	{"trust-sender", bare, "leave it out, as haul always checks the sender's list"},

	{"atimes U", withNo, keepRsync},
	{"crtimes N", withNo, keepRsync},
	{"open-noatime", withNo, keepRsync},
	{"super no-super", bare, "leave it out: haul sets owners and makes devices if root receives"},
	{"fake-super", bare, keepRsync},
	{"usermap", valued, "use --chown=USER for a single owner"},
	{"groupmap", valued, "use --chown=:GROUP for a single group"},
	{"copy-as", valued, "run haul as that user"},
	{"copy-devices", bare, "send a device's contents with `haul cp - DEST < DEVICE`"},
	{"write-devices", withNo, "write to a device with `haul cat SOURCE > DEVICE`"},
	{"drop-D", withNo, "use --no-D"},
	{"iconv", valuedWithNo, "haul copies names byte for byte; " + keepRsync},

	{"block-size B", valued, tunesItself},
	{"checksum-choice cc", valued, tunesItself},
	{"checksum-seed", valued, tunesItself},
	{"compress-level zl", valued, "use -z alone, as haul chooses the level by itself"},
	{"compress-threads zt", valued, tunesItself},
	{"skip-compress", valued, "leave it out, as haul compresses only what shrinks"},
	{"old-compress new-compress", bare, "use -z"},
	{"max-alloc", valued, tunesItself},
	{"sockopts", valued, tunesItself},
	{"protocol", valued, tunesItself},
	{"blocking-io no-blocking-io qsort", bare, tunesItself},
	{"no-inc-recursive no-i-r", bare, "leave it out: haul copies while it scans, and its scan runs far ahead"},
	{"old-args", withNo, "leave it out, and give each source as an argument of its own"},
	{"no-secluded-args no-protect-args no-s", bare, "leave it out, as haul gives no name to a shell"},
	{"remote-option M", valued, "give the option itself, which haul passes to the end that needs it"},
	{"port", valued, "write the port in the location, as haul://host:PORT/path, or give ssh's with -e 'ssh -p PORT'"},
	{"contimeout", valuedWithNo, "leave it out: haul waits 10 seconds for a server, and -e 'ssh -o ConnectTimeout=N' limits ssh"},
	{"stop-at", valued, "use --stop-after=MINUTES"},

	{"debug", valued, "use -vv to see haul's tuning decisions"},
	{"stderr", valued, fixedStreams},
	{"msgs2stderr", withNo, fixedStreams},
	{"outbuf", valued, fixedStreams},
	{"8-bit-output 8", withNo, "leave it out: haul prints UTF-8 names as they are, and escapes other bytes"},
	{"log-file-format", valued, "leave it out, or use --out-format and redirect standard output"},

	{"write-batch only-write-batch read-batch", valued, noBatches},
	{"daemon server sender no-detach motd", bare, noDaemon},
	{"detach", bare, "for a job that outlives this command, use `haul sync --detach`; for a daemon, " + noDaemon},
	{"config dparam early-input", valued, noDaemon},
}

// refusedOptions has an option for each name of each refusal, so that the message names what was typed.
func (s *settings) refusedOptions() (all table) {
	for _, r := range refusals {
		for name := range strings.FieldsSeq(r.names) {
			typed := typedRefusal{r, dashed(name)}
			o := option{names: name, set: does(func() { s.refused = append(s.refused, typed) })}
			if r.form == valued || r.form == valuedWithNo {
				o.value = "VALUE"
			}
			if r.form == withNo || r.form == valuedWithNo {
				o.unset = func() { s.refused = slices.DeleteFunc(s.refused, func(t typedRefusal) bool { return t.refusal == r }) }
			}
			all = append(all, o)
		}
	}
	return all
}

type typedRefusal struct {
	refusal
	flag string
}

// cannotHonour returns the refusal of something that rsync would take.
func cannotHonour(what, remedy string) error {
	return job.Usage("cannot honour "+what, remedy)
}
