package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
)

const goodPlan = `settle = "30s"

[sources.run]
path = "output"
exclude = ["*.tmp"]
sites = ["far"]

[sites.near]
destinations = ["/mirror"]

[sites.far]
destinations = ["haul://a/x", "haul://b/x"]
bandwidth = "1MB/s"
hours = { "22:00-06:00" = "0", "08:00-18:00" = "8kbit/s" }
`

func loadPlanText(t testing.TB, dir, text string) (*Plan, error) {
	file := filepath.Join(dir, "plan.toml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadPlan(file, nil, func(text string) (Place, error) {
		if text == "" {
			return Place{}, errors.New("a location is empty")
		} else if rest, remote := strings.CutPrefix(text, "haul://"); remote {
			host, path, _ := strings.Cut(rest, "/")
			return Place{Display: text, Server: host + ":4285", Path: "/" + path}, nil
		}
		return Place{Path: text}, nil
	})
}

func TestAPlanIsTheSameHoweverItIsSaved(t *testing.T) {
	dir := t.TempDir()
	want, err := loadPlanText(t, dir, goodPlan)
	if err != nil {
		t.Fatal(err)
	}
	if s := want.Sources[0]; s.Location != filepath.Join(dir, "output") || s.Into != "run" || len(s.Sites) != 1 || s.Sites[0] != want.Sites[1] || want.Settle != 30*time.Second {
		t.Errorf("the plan is %+v, and its source %+v", want, s)
	}
	for name, text := range map[string]string{
		"CRLF and a byte-order mark": "\ufeff" + strings.ReplaceAll(goodPlan, "\n", "\r\n"),
		"another case":               strings.NewReplacer("sources", "Sources", "path", "PATH", `["far"]`, `["Far"]`, "hours", "Hours").Replace(goodPlan),
	} {
		got, err := loadPlanText(t, dir, text)
		if err == nil {
			got.Text = want.Text
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestASpanMayBeTheWholeDay(t *testing.T) {
	p, err := loadPlanText(t, t.TempDir(), strings.Replace(goodPlan, `"22:00-06:00" = "0", "08:00-18:00"`, `"00:00-24:00"`, 1))
	if err != nil {
		t.Fatal(err)
	}
	if rate, until := p.Sites[1].Bandwidth.At(time.Now()); rate != 1000 || !until.IsZero() {
		t.Errorf("it is %d until %v", rate, until)
	}
}

func TestBandwidthFollowsTheHours(t *testing.T) {
	p, err := loadPlanText(t, t.TempDir(), goodPlan)
	if err != nil {
		t.Fatal(err)
	}
	at := func(day, hour, minute int) time.Time { return time.Date(2030, 1, day, hour, minute, 0, 0, time.UTC) }
	for _, c := range []struct {
		now, until time.Time
		rate       int64
	}{{at(1, 7, 59), at(1, 8, 0), 1e6}, {at(1, 8, 0), at(1, 18, 0), 1000}, {at(1, 23, 30), at(2, 6, 0), 0}} {
		if rate, until := p.Sites[1].Bandwidth.At(c.now.Add(time.Second)); rate != c.rate || !until.Equal(c.until) {
			t.Errorf("at %v it is %d until %v", c.now, rate, until)
		}
	}
}

func TestAWrongPlanIsRefusedWithItsLine(t *testing.T) {
	for _, c := range []struct{ old, wrong, want string }{
		{"exclude", "excludes", "line 5: the key sources.run.excludes is unknown"},
		{`["far"]`, `["afar"]`, `line 6: sources.run.sites: there is no site "afar"`},
		{`["*.tmp"]`, `"*.tmp"`, "line 5: sources.run.exclude must be a list"},
		{"exclude", "include", "line 5: sources.run.include: it only makes exceptions"},
		{`path = "output"`, `into = "x"`, "line 3: sources.run.path: it is missing"},
		{`exclude = ["*.tmp"]`, `into = "../x"`, "line 5: sources.run.into"},
		{`exclude = ["*.tmp"]`, "sets = [\"*.root\"]\ndelete = true", "line 6: sources.run.delete"},
		{`exclude = ["*.tmp"]`, "max_delete = 3", "line 5: sources.run.max_delete"},
		{"haul://b/x", "haul://a/x/", "line 12: sites.far.destinations: the copy at haul://a/x/run overlaps"},
		{"haul://b/x", "output", "line 12: sites.far.destinations: the copy at"},
		{"haul://b/x", "", "line 12: sites.far.destinations: a location is empty"},
		{`bandwidth = "1MB/s"`, `token_files = ["none"]`, "line 13: sites.far.token_files"},
		{"/mirror", "~/mirror", "line 9: sites.near.destinations: ~ is not expanded"},
		{`settle = "30s"`, `state = "~/state"`, "line 1: state: ~ is not expanded"},
		{`bandwidth = "1MB/s"`, `password_file = "~/p"`, "line 13: sites.far.password_file: ~ is not expanded"},
		{`bandwidth = "1MB/s"`, `password_file = "none"`, "; name a readable file that holds it"},
		{`bandwidth = "1MB/s"`, `chmod = "q+z"`, "line 13: sites.far.chmod"},
		{`bandwidth = "1MB/s"`, `max_size = "big"`, "line 13: sites.far.max_size"},
		{`bandwidth = "1MB/s"`, `rsh = "ssh 'a"`, "line 13: sites.far.rsh"},
		{`exclude = ["*.tmp"]`, `exclude_from = ["none"]`, "line 5: sources.run.exclude_from"},
		{`exclude = ["*.tmp"]`, `filter = ["x y"]`, "line 5: sources.run.filter"},
		{"1MB/s", "fast", "line 13: sites.far.bandwidth"},
		{"08:00-18:00", "05:00-18:00", "line 14: sites.far.hours.22:00-06:00: it overlaps 05:00-18:00"},
		{"08:00-18:00", "8-18", "line 14: sites.far.hours.8-18: that is no span"},
		{"30s", "soon", "line 1: settle"},
		{goodPlan, "", "needs a [sources.NAME]"},
	} {
		_, err := loadPlanText(t, t.TempDir(), strings.Replace(goodPlan, c.old, c.wrong, 1))
		if !errors.Is(err, job.ErrUsage) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: %v", c.wrong, err)
		}
	}
}

func FuzzLoadPlan(f *testing.F) {
	f.Add(goodPlan)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if lower := strings.ToLower(text); strings.Contains(lower, "_file") || strings.Contains(lower, "cert") || strings.Contains(text, `\`) {
			t.Skip("it could name any file of this host")
		}
		p, err := loadPlanText(t, dir, text)
		if err != nil && !errors.Is(err, job.ErrUsage) || err == nil && !job.ValidPath(p.Sources[0].Into) {
			t.Errorf("%+v, %v", p, err)
		}
	})
}
