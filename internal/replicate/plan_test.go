package replicate

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/lab/check"
)

func TestAPlansLoginKeepsTheCommandsCAFile(t *testing.T) {
	r := &replication{Options: Options{Credentials: auth.Credentials{Password: "given", CAFile: "given.pem"}}}
	for _, c := range []struct{ planned, want auth.Credentials }{
		{auth.Credentials{}, r.Credentials},
		{auth.Credentials{CAFile: "own.pem"}, auth.Credentials{Password: "given", CAFile: "own.pem"}},
		{auth.Credentials{PasswordFile: "p"}, auth.Credentials{PasswordFile: "p", CAFile: "given.pem"}},
		{auth.Credentials{CertFile: "c"}, auth.Credentials{CertFile: "c", CAFile: "given.pem"}},
		{auth.Credentials{CertFile: "c", CAFile: "own.pem"}, auth.Credentials{CertFile: "c", CAFile: "own.pem"}},
	} {
		if got := r.caller(config.Login{Credentials: c.planned}).Credentials; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v becomes %+v", c.planned, got)
		}
	}
}

// No host is reached: the plans are only read.
func TestCopiesOverlapHoweverTheyAreSpelled(t *testing.T) {
	t.Chdir(t.TempDir())
	check.Must(t, os.Mkdir("mirror", 0o755))
	check.Must(t, os.Mkdir("apart", 0o755))
	for link, target := range map[string]string{"alias": "mirror", "mirror/out": "../apart"} {
		check.Must(t, os.Symlink(target, link))
	}
	const plan = `sources.a = { path = "a", into = ".", sites = ["one"] }
sources.b = { path = "b", into = "b", sites = ["two"] }
sites.one.destinations = [%q]
sites.two.destinations = [%q]`
	for _, c := range []struct {
		one, two string
		overlap  bool
	}{
		{"far:", "far:", true},
		{"[::1]:~", "[::1]:./x", true},
		{"far:..", "far:", true},
		{"far:/", "far:x", true},
		{"far:x", "FAR.:x", true},
		{"ann@far:x", "far:x", true},
		{"ann@far:/x", "bob@far:/x", true},
		{"haul://ann@far/x", "haul://Far.:4285/x", true},
		{"ftp://far/x", "ftps://far/x", true},
		{"mirror", "alias", true},
		{"alias/new", "mirror/new", true},
		{"mirror", "alias/out", true},
		{"apart", "mirror/out", true},
		{"ann@far:x", "bob@far:x", false},
		{"far:x", "far:/x", false},
		{"far:x", "far:xy", false},
		{"far:x", "near:x", false},
		{"haul://far/x", "haul://far:4286/x", false},
		{"alias/x", "mirror", false},
	} {
		check.Must(t, os.WriteFile("plan.toml", fmt.Appendf(nil, plan, c.one, c.two), 0o644))
		if _, err := config.LoadPlan("plan.toml", nil, locate); (err != nil) != c.overlap || err != nil && !strings.Contains(err.Error(), "overlaps") {
			t.Errorf("%s and %s/b: %v", c.one, c.two, err)
		}
	}
}

func TestOnlyAHomeThroughSSHEndsWithItsColon(t *testing.T) {
	for location, want := range map[string]string{
		"far:": "far:./b", "ann@[::1]:": "ann@[::1]:./b",
		"/data/x:": "/data/x:/b", "far:x:": "far:x:/b", "haul://far:4285/x:": "haul://far:4285/x:/b",
	} {
		if got := config.Below(location, "b"); got != want {
			t.Errorf("b in %s is %s", location, got)
		}
	}
}
