package rsync

import (
	"errors"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/run"
)

// parse reads arguments with --lanes and --clear as haul's own flags.
func parse(args ...string) (*Command, error) {
	var base run.Job
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	own.IntVar(&base.Lanes, "lanes", 0, "")
	own.BoolVar(&base.Clear, "clear", false, "")
	return Parse(args, Environment{
		Own: own, Stdin: strings.NewReader("*.o\n"),
		Base: func(run.Job) (run.Job, run.Caller, error) { return base, run.Caller{}, nil },
	})
}

func mustParse(t *testing.T, line string) *Command {
	t.Helper()
	c, err := parse(strings.Fields(line)...)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return c
}

func TestSpellingsOfOneCommandAgree(t *testing.T) {
	for _, lines := range [][]string{
		{"-a s d", "-rlptgoD s d", "s --archive d", "s d -a", "--no-p -a s d", "-a --inplace --no-inplace s d", "-aS --partial --fsync -- s d"},
		{"-a --no-perms --no-o s d", "-rltgD s d", "-a --no-p --no-owner s d"},
		{"-a --no-r s d", "-lptgoD s d"},
		{"-ae rsh s h:d", "-aersh s h:d", "-a -e=rsh s h:d", "-a --rsh rsh s h:d", "-a --rsh=other --rsh=rsh s h:d"},
		{"-a --delete s/ d", "-a --del s/. d", "-a --delete-after --delete --force --ignore-errors s/ d"},
		{"-a --exclude=*.o s d", "-a --exclude *.o s d", "-af -_*.o s d", "-a --exclude-from=- s d", "-a --include=x --exclude=! --exclude=*.o --exclude= s d"},
		{"-r --bwlimit=2048 s d", "-r --bwlimit=2m s d", "-r --bwlimit 2MiB s d", "-r --bwlimit=2097200b s d"},
		{"-a h:s :t d", "-a h:s h:t d"},
		{"-a h: d", "-a h:. d"},
		{"-a --chmod=D755 --chmod=F644 s d", "-a --chmod=D755,F644 s d"},
		{"-r --chown=ann:lab --no-o s d", "-r --chown=:lab s d"},
		{"-a --files-from=list s d", "-dlptgoDR --files-from=list s d"},
		{"-rA s d", "-rpA s d"},
		{"-a -4 s h:d", "-a --ipv6 --ipv4 s h:d"},
	} {
		want := mustParse(t, lines[0])
		for _, line := range lines[1:] {
			if got := mustParse(t, line); !reflect.DeepEqual(got, want) {
				t.Errorf("%s gives\n%+v, and %s\n%+v", line, got, lines[0], want)
			}
		}
	}
}

func TestOptionsReachTheJob(t *testing.T) {
	c := mustParse(t, "-az --lanes 3 --clear --timeout=90 --bwlimit=100 --address=::1 -6 -e ssh -- -s/ ann@h:d")
	j := c.Job
	if j.Lanes != 3 || !j.Clear || !j.Compress || j.RetryFor != 90*time.Second || j.BytesPerSecond != 102400 || j.Bind[0] != "::1" ||
		c.Caller.SSH.Shell != "ssh -6" || j.Sources[0].Path != "-s/." || j.Dest.User != "ann" || !j.AllowPrivileged {
		t.Errorf("the command is %+v", c)
	}
	if mustParse(t, "-a s haul://h/d").Job.AllowPrivileged {
		t.Error("the client gives privileges to a server")
	}
}

func TestRefusalsNameTheOption(t *testing.T) {
	for line, want := range map[string]string{
		"":                                     "got none",
		"-aZ s d":                              "-Z in -aZ: unknown",
		"--rec s d":                            "--rec: unknown",
		"--a s d":                              "--a: unknown",
		"--no-delete s d":                      "--no-delete: unknown",
		"--stats=1 s d":                        "takes no value",
		"s d -e":                               "--rsh lacks its value",
		"-a --inplace s d":                     "cannot honour --inplace",
		"-am s d":                              "cannot honour -m",
		"-aT /tmp s d":                         "cannot honour -T",
		"-ab s d":                              "without --backup-dir",
		"-aii s d":                             "-ii",
		"-rE s d":                              "without -p",
		"--delete s d":                         "without --recursive",
		"-a --del --delete-after s d":          "only one of",
		"--bwlimit=50MB/s s d":                 "is no size",
		"--bwlimit=1b s d":                     "too small",
		"--max-delete=many s d":                "no whole number",
		"--info=name2 s d":                     "--info=name2",
		"--out-format=%C s d":                  "%C in --out-format",
		"--zc=lz4 s d":                         "lz4",
		"--lanes=many s d":                     "--lanes",
		"--files-from=:list h:s d":             "another host",
		"--files-from=list s t d":              "one source",
		"-4 s haul://h/d":                      "-4 except for ssh",
		"-a rsync://h/module d":                "haul serve",
		"-a s ann@h::module":                   "haul serve",
		"-a s [::1]::module":                   "haul serve",
		"-a --help s d":                        "nothing was done",
		"-a --chown=ann --chown=bob:staff s d": "two owners",
		"--rsync-path=./wrap s h:~/d":          "begins with ~",
		"-R s":                                 "listing",
	} {
		if _, err := parse(strings.Fields(line)...); !errors.Is(err, job.ErrUsage) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", line, err, want)
		}
	}
}

func TestEveryOptionOfRsyncIsInTheTableOnce(t *testing.T) {
	seen := make(map[string]bool)
	for _, o := range new(settings).table() {
		for name := range strings.FieldsSeq(o.names) {
			if seen[name] {
				t.Errorf("%s is there twice", name)
			}
			seen[name] = true
		}
	}
	lab.NeedProgram(t, "rsync")
	help, err := exec.Command("rsync", "--help").Output()
	check.Must(t, err)
	rows := regexp.MustCompile(`(?m)^(-[\w-]+)(=\S+?)?(?:, (-[\w@-]+))? `).FindAllStringSubmatch(string(help), -1)
	if len(rows) < 130 {
		t.Fatalf("only %d options were found in rsync's help", len(rows))
	}
	for _, row := range rows {
		flag, takesValue, other := row[1], row[2] != "", row[3]
		if flag == "--no-OPTION" || flag == "--log-file" || flag == "--password-file" { // The last two are haul's own flags too.
			continue
		}
		if !Knows(flag) || other != "" && !Knows(other) {
			t.Errorf("the table lacks %s %s", flag, other)
		} else if o := new(settings).table().find(strings.TrimLeft(flag, "-")); o != nil && (o.value != "") != takesValue {
			t.Errorf("%s takes a value in only one of rsync and haul", flag)
		}
	}
}

func TestSizesHaveRsyncsUnits(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "12": 12, "12b": 12, "1k": 1024, "1KiB": 1024, "1kb": 1000, "1.5m": 1572864, ".5G": 1 << 29, "1.5mb-1": 1499999, "2g+1": 2147483649,
		"": -1, "k": -1, "-1": -1, "0-1": -1, "1 k": -1, "1ki": -1, "1k+2": -1, "1e3": -1, "9999p": -1,
	} {
		if got, err := parseSize("--max-size", text, 1); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q gives %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestRsyncPathStartsHaul(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "",
		"sudo rsync":                   "sudo haul",
		"/opt/bin/rsync":               "",
		"mkdir -p /srv/rsync && rsync": "mkdir -p /srv/rsync && haul",
		"nice /opt/bin/haul":           "nice /opt/bin/haul",
		"~/bin/my-rsync":               "~/bin/my-rsync",
	} {
		if got := farCommand(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

// FuzzParse takes NUL-separated arguments. It holds that a command line is either refused in one line, or gives a job.
func FuzzParse(f *testing.F) {
	for _, line := range []string{
		"-avze ssh --no-p s/ h:d", "--bwlimit 1.5m --max-size=2g-1 --info=progress2,name0 -- -s d", "--out-format=%-10'l%n h:s :t/.. d", "-f -_a --chown=a:b é",
	} {
		f.Add(strings.ReplaceAll(line, " ", "\x00"))
	}
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "clude-from") || strings.Contains(line, "merge") || regexp.MustCompile(`\.[,+-]*[ _]`).MatchString(line) {
			t.Skip("it may read a file")
		}
		c, err := parse(strings.Split(line, "\x00")...)
		switch {
		case err != nil && (!errors.Is(err, job.ErrUsage) || strings.ContainsAny(err.Error(), "\n\x1b")):
			t.Fatalf("it is refused with %q", err)
		case err != nil || c.Help || c.Version:
		case len(c.Job.Sources) == 0 || c.Job.BytesPerSecond < 0 || c.Job.Skip.SmallerThan < 0 || c.stopAfter < 0:
			t.Fatalf("it gives %+v", c)
		default:
			c.line(c.verbosity.format, job.Event{}) // No format may make it panic.
			if name := c.line("%n", job.Event{Path: line}); strings.ContainsAny(name, "\n\r\x1b") {
				t.Fatalf("a name is printed as %q", name)
			}
		}
	})
}
