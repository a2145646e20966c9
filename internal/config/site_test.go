package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/lab/check"
)

const goodSite = `drain = "2d"
[limits]
memory = "1GiB"
user.bandwidth = "8Mbit/s"
[users.ann]
account = "1001:1001"
groups = ["team"]
limits = { memory = "256MiB", sessions = 3 }
[users.daemon]
[users.anonymous]
[exports.work]
path = "."
write = ["@team"]
read = ["@daemon"]
[exports.own]
path = "/scratch/{user}"
write = ["*"]
`

// load reads a site's settings as root would, and refuses any mistake.
func load(file string) (*Settings, error) {
	site, err := LoadSite(file, true)
	if err != nil {
		return nil, err
	}
	for _, problem := range site.Problems {
		if problem.Mistake {
			return site.Settings, problem.Err
		}
	}
	return site.Settings, nil
}

func loadText(t *testing.T, dir, text string) (*Settings, error) {
	file := filepath.Join(dir, "haul.toml")
	check.Must(t, os.WriteFile(file, []byte(text), 0o600))
	return load(file)
}

func TestSettingsMeanTheSameHoweverTheyAreSaved(t *testing.T) {
	dir := t.TempDir()
	s, err := loadText(t, dir, goodSite)
	check.Must(t, err)
	ann, daemon := s.Users["ann"], s.Users["daemon"]
	if s.Drain != 48*time.Hour || ann.Limits != (Limits{3, 256 << 20, 1e6}) || ann.Account.UID != 1001 || s.Account.UID != 65534 ||
		!reflect.DeepEqual(daemon.View, access.View{{Name: "own", Dir: "/scratch/daemon", Rights: access.AllRights}, {Name: "work", Dir: dir, Rights: access.Read}}) ||
		ann.View[1].Rights != access.AllRights || len(s.Users["anonymous"].View) > 0 {
		t.Fatalf("got %+v, with %+v and %+v", s, ann, daemon)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(goodSite)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(goodSite, "\n", "\r\n\r\n"), wide, strings.TrimSpace(goodSite),
		strings.NewReplacer("drain", "Drain", "2d", "2D", "[limits]", "[LIMITS]", "write", "Write").Replace(goodSite),
	} {
		if got, err := loadText(t, dir, text); err != nil || !reflect.DeepEqual(got, s) {
			t.Errorf("%.30q gives %+v, %v", text, got, err)
		}
	}
}

func TestAWrongSettingIsRefusedWithItsLine(t *testing.T) {
	for _, c := range [][3]string{
		{`drain =`, `drian =`, "line 1: the key drian is unknown"},
		{`"2d"`, `“2d”`, "line 1: unexpected character U+201C '“' at start"},
		{`drain =`, "\u00a0drain =", "line 1: invalid character at start of key: U+00A0"},
		{`"2d"`, "\x93" + `2d"`, "line 1: unexpected character 0x93, which is not UTF-8,"},
		{`"2d"`, `2`, "line 1: drain must be text in quotes"},
		{`"2d"`, `"soon"`, `line 1: drain: "soon" is no length of time`},
		{`"2d"`, `"2d`, "line 1"},
		{`"2d"`, "\"2d\"\nDrain = \"1d\"", "line 2: Drain differs from drain"},
		{`"1GiB"`, `"1kB"`, "line 3: limits.memory"},
		{`"1GiB"`, `"1,500GiB"`, "line 3: limits.memory"},
		{`"8Mbit/s"`, `"1,500Mbit/s"`, "line 4: limits.user.bandwidth"},
		{`"8Mbit/s"`, `"8"`, "line 4: limits.user.bandwidth"},
		{`"1001:1001"`, `"root"`, "line 6: users.ann.account: nothing that reads from the network runs as root"},
		{`"1001:1001"`, `"4294967295:1"`, "line 6: users.ann.account: the system has no account"},
		{`groups = ["team"]`, `password = "sesame"`, "line 7: users.ann.password: it is not a hash"},
		{`groups = ["team"]`, `certificate = "Ann"`, "line 7: users.ann.certificate: no authority"},
		{`["team"]`, `"team"`, "line 7: users.ann.groups must be a list"},
		{`sessions = 3`, `sessions = -3`, "line 8: users.ann.limits.sessions: -3 is out of range"},
		{`"256MiB"`, `"8MiB"`, "line 8: users.ann.limits.memory: it is less than one worker's"},
		{`"@team"`, `"@taem"`, `line 13: exports.work.write: there is no user or group "@taem"`},
		{`"@team"`, `"anonymous"`, "line 13: exports.work.write: anonymous users may only read"},
		{`exports.own`, `exports."a/b"`, "line 15: exports.a/b: the name is unusable"},
		{`{user}`, `{home}`, `line 16: exports.own.path: ann has no {home}, as none is known for the account "1001:1001"`},
		{`{user}`, `{name}`, "line 16: exports.own.path: only {user} and {home}"},
		{`/scratch/{user}`, `~/{user}`, "line 16: exports.own.path: ~ is not expanded"},
		{`drain = "2d"`, `rdma_traffic_class = 256`, "line 1: rdma_traffic_class: 256 is out of range"},
		{`drain = "2d"`, `rdma_service_level = 16`, "line 1: rdma_service_level: 16 is out of range"},
		{`drain = "2d"`, `state_dir = "~/.haul"`, "line 1: state_dir: ~ is not expanded"},
		{`drain = "2d"`, `state_dir = "$HOME/.haul"`, "line 1: state_dir: $ is not expanded"},
		{`drain = "2d"`, `log.audit_file = "~/audit"`, "line 1: log.audit_file: ~ is not expanded"},
		{`drain = "2d"`, `tls.certificate = "~/pem"`, "line 1: tls.certificate: ~ is not expanded"},
	} {
		_, err := loadText(t, t.TempDir(), strings.Replace(goodSite, c[0], c[1], 1))
		check.Error(t, err, job.ErrUsage, c[2])
		if strings.Contains(err.Error(), "sesame") {
			t.Errorf("it shows the password: %v", err)
		}
	}
}

func TestAnRDMAClassOfZeroIsASetting(t *testing.T) {
	s, err := loadText(t, t.TempDir(), strings.Replace(goodSite, `drain = "2d"`, `rdma_traffic_class = 0`, 1))
	check.Must(t, err)
	if got := s.RDMAMarking.String(); got != "traffic class 0, service level the host's" {
		t.Errorf("the marking is %s", got)
	}
}

func TestTheSampleSettingsAreGood(t *testing.T) {
	_, err := load("../../packaging/haul.toml")
	check.Must(t, err)
}

func FuzzDecode(f *testing.F) {
	f.Add(goodSite)
	f.Add("[[users.a]]\nx = [{y = 1}]")
	f.Fuzz(func(t *testing.T, text string) {
		var d document
		decode(&d, []byte(text), new(siteFile))
		if d.err != nil && !errors.Is(d.err, job.ErrUsage) {
			t.Fatal(d.err)
		}
		for _, at := range d.positions {
			if at.line < 1 || at.line > 1+strings.Count(text, "\n") {
				t.Fatalf("%q is on line %d", at.spelled, at.line)
			}
		}
	})
}
