package config

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
)

// getentStandIn answers from the files beside it, and notes each call. Like SSSD by default, it lists no database.
const getentStandIn = `#!/bin/sh
cd "${0%/*}"; echo "$*" >>calls
[ ! -e down ] || exit 1
database=$1; shift
awk -F '[: ]' -v keys="$*" 'BEGIN { n = split(keys, all, " "); for (i = 1; i <= n; i++) wanted[all[i]] }
	$1 in wanted || FILENAME == "passwd" && $3 in wanted' "$database"
`

// directory is the system's accounts, as a test's lookups see them. Its groups name none of their members.
type directory struct {
	t   *testing.T
	dir string
}

func newDirectory(t *testing.T) directory {
	y := directory{t, t.TempDir()}
	check.Must(t, os.WriteFile(filepath.Join(y.dir, "getent"), []byte(getentStandIn), 0o755))
	t.Setenv("PATH", y.dir+":"+os.Getenv("PATH"))
	y.set("passwd", `root:x:0:0::/root:/bin/sh
nobody:x:65534:65534::/:/bin/false
ann:x:61001:61001::/home/ann:/bin/sh
bob:x:61002:5000::/home/bob:/bin/sh
cy:x:61003:61003::/home/cy:/bin/sh
dee:x:61004:5000::/home/dee:/bin/sh
eve:x:61005:5000::/home/eve:/bin/sh
Anonymous:x:61006:5000::/:/bin/sh
`)
	y.set("initgroups", "root 5000\nnobody 5000\nann 5000 5001 5002\n")
	y.set("group", "hpc:*:5000:\nvip:*:5001:\nclimate:*:5002:\n")
	y.set("shadow", "dee:!$y$salt$hash:20000:0:99999:7:::\n")
	y.set("calls", "")
	lab.NewCertificate(t, y.dir, "ca", nil)
	return y
}

func (y directory) set(name, text string) {
	check.Must(y.t, os.WriteFile(filepath.Join(y.dir, name), []byte(text), 0o644))
}

// calls returns the lookups since it was last called.
func (y directory) calls() string {
	text, err := os.ReadFile(filepath.Join(y.dir, "calls"))
	check.Must(y.t, err)
	y.set("calls", "")
	return string(text)
}

// load reads settings as a server does that is not root, and so asks neither PAM nor SSSD.
func (y directory) load(load func(string, bool) (*Site, error), settings string) *Site {
	y.t.Helper()
	return y.loadAs(load, settings, false)
}

func (y directory) loadAs(load func(string, bool) (*Site, error), settings string, root bool) *Site {
	y.t.Helper()
	y.set("haul.toml", settings)
	site, err := load(filepath.Join(y.dir, "haul.toml"), root)
	check.Must(y.t, err)
	return site
}

func (y directory) logIn(site *Site, names ...string) Changes {
	y.t.Helper()
	found, err := site.LookUp(y.t.Context(), Question{Users: names})
	check.Must(y.t, err)
	return site.Adopt(found)
}

const groupSite = `tls.client_ca = "ca.pem"
limits.user.bandwidth = "8Mbit/s"
[users."@vip"]
limits.sessions = 50
groups = ["staff"]
[groups.hpc]
limits = { sessions = 5, memory = "256MiB" }
certificate = "CN={user},O=Lab"
[users.eve]
[exports.home]
path = "{home}"
write = ["*"]
[exports.project]
path = "/projects/{user}"
write = ["@climate"]
read = ["bob"]
[exports.staff]
path = "/"
read = ["@staff"]
`

func TestAGroupAdmitsItsMembersAsThemselves(t *testing.T) {
	y := newDirectory(t)
	site := y.loadAs(LoadSite, groupSite, true)
	if len(site.Problems) > 0 || site.Workers.Reserved != site.Workers.Max/2 {
		t.Fatalf("the problems are %v, and the workers %+v", site.Problems, site.Workers)
	}
	names := []string{"ann", "bob", "cy", "dee", "eve", "root", "nobody", "stranger", "61001", "Anonymous", "-s"}
	users, _, err := site.findUsers(t.Context(), names)
	check.Must(t, err)
	home := func(name string) access.Mount {
		return access.Mount{Name: "home", Dir: "/home/" + name, Rights: access.AllRights}
	}
	for name, want := range map[string]struct {
		uid         uint32
		limits      Limits
		certificate string
		view        access.View
	}{
		"ann": {61001, Limits{50, 256 << 20, 1e6}, "CN=ann,O=Lab", access.View{
			home("ann"), {Name: "project", Dir: "/projects/ann", Rights: access.AllRights}, {Name: "staff", Dir: "/", Rights: access.Read},
		}},
		"bob": {61002, Limits{5, 256 << 20, 1e6}, "CN=bob,O=Lab", access.View{home("bob"), {Name: "project", Dir: "/projects/bob", Rights: access.Read}}},
		"eve": {61005, Limits{0, 0, 1e6}, "", access.View{home("eve")}},
	} {
		u := users[name]
		if u.Disabled != "" || u.Account.UID != want.uid || u.Limits != want.limits || u.Certificate != want.certificate || !reflect.DeepEqual(u.View, want.view) {
			t.Errorf("%s is %+v", name, u)
		}
	}
	for name, why := range map[string]string{
		"cy": "in no group", "dee": "is locked", "root": "root", "nobody": "server's own account", "stranger": "does not exist", "61001": "does not exist",
	} {
		if u := users[name]; !strings.Contains(u.Disabled, why) || u.Account != nil || len(u.View) > 0 {
			t.Errorf("%s is %+v", name, u)
		}
	}
	if users["Anonymous"] != nil || users["-s"] != nil {
		t.Errorf("the users are %v", users)
	}
	barred, err := y.loadAs(LoadSite, groupSite+"[users.bob]\ndisabled = true\n", true).FindUser(t.Context(), "bob")
	if err != nil || barred.Disabled == "" {
		t.Errorf("bob's table gives %+v, %v", barred, err)
	}
}

func TestAWrongGroupIsDisabledAlone(t *testing.T) {
	y := newDirectory(t)
	for _, c := range [][3]string{
		{`groups = ["staff"]`, `account = "ann"`, "line 5: users.@vip.account: a group cannot have this key"},
		{`groups = ["staff"]`, `password = "x"`, "line 5: users.@vip.password: a group cannot"},
		{`groups = ["staff"]`, `certificate = "Ann"`, "line 5: users.@vip.certificate: it must have {user} once"},
		{`sessions = 50`, `memory = "8MiB"`, "line 4: users.@vip.limits.memory: it is less than one worker's"},
		{`"@vip"`, `"@v ip"`, "line 3: users.@v ip: the name is unusable"},
		{`"@vip"`, `"@hpc"`, "line 6: groups.hpc: that group has a table already"},
		{`"@vip"`, `"@vpi"`, `line 3: users.@vpi: the system has no group "vpi"`},
		{`"bob"`, `"bbo"`, `line 16: exports.project.read: the system has no account "bbo"`},
	} {
		site := y.load(LoadSite, strings.Replace(groupSite, c[0], c[1], 1))
		check.Error(t, site.Problems[0].Err, job.ErrUsage, c[2])
		if site.Problems[0].Mistake == strings.Contains(c[2], "the system has no") || y.logIn(site, "bob").Users["bob"].Disabled != "" {
			t.Errorf("%s gives %+v, and bob is %+v", c[1], site.Problems, site.CurrentUser("bob"))
		}
	}
}

func TestTheRosterHoldsOnlyActiveMembers(t *testing.T) {
	y := newDirectory(t)
	site := y.load(LoadSiteLazily, groupSite)
	if calls := y.calls(); strings.Contains(calls, "hpc") || strings.Contains(calls, "ann") || !site.Users["eve"].Provisional {
		t.Fatalf("the start has looked up\n%s", calls)
	}
	if changed := y.logIn(site, "ann", "eve").Users; changed["ann"].Holder().UID != 61001 || changed["eve"].Provisional {
		t.Fatalf("the first logins give %+v", changed)
	}
	y.calls()
	between := time.Now()
	if changed, calls := y.logIn(site, "bob").Users, y.calls(); len(changed) != 1 || calls != "passwd bob\ninitgroups bob\n" {
		t.Errorf("a further member's login changes %v, and looks up\n%s", changed, calls)
	}
	if changed := y.logIn(site, "bob").Users; len(changed) != 0 {
		t.Errorf("his next login changes %v", changed)
	}
	forgotten := site.Forget(between).Users
	if !reflect.DeepEqual(forgotten, map[string]*User{"ann": nil}) || site.CurrentUser("ann") != nil || site.CurrentUser("bob") == nil {
		t.Errorf("%v are forgotten", forgotten)
	}
}

func TestMembersFollowTheSystemAndTheSettings(t *testing.T) {
	y := newDirectory(t)
	site := y.load(LoadSite, groupSite)
	y.logIn(site, "ann", "bob", "cy")
	y.set("initgroups", "cy 5000\n")
	if changed := y.logIn(site, "ann", "bob", "cy").Users; len(changed) != 2 || changed["ann"].Disabled == "" || changed["cy"].Disabled != "" {
		t.Errorf("after ann has left and cy has joined, the changes are %v", changed)
	}

	reloaded := y.load(LoadSite, strings.Replace(groupSite, "sessions = 5,", "sessions = 6,", 1))
	y.set("down", "")
	found, err := site.LookUp(t.Context(), Question{Users: []string{"bob"}})
	if err == nil || found.Answered || len(site.Adopt(found).Users) > 0 || len(site.AdmittedMembers(t.Context(), []string{"ann"})) != 1 {
		t.Errorf("a directory that fails gives %+v, %v", found, err)
	}
	if members := reloaded.Succeed(site).Members; len(members) != 3 || members["bob"].Sessions != 6 || members["ann"].Disabled == "" {
		t.Errorf("after a reload, the members are %v", members)
	}
	check.Must(t, os.Remove(filepath.Join(y.dir, "down")))
	if members := site.AdmittedMembers(t.Context(), []string{"ann", "cy"}); len(members) != 1 || members["cy"].UID != 61003 {
		t.Errorf("the admitted members are %v", members)
	}

	y.set("group", "guests:*:5000:\nvip:*:5001:\n")
	problems, err := site.RefreshGroups(t.Context())
	if err != nil || len(problems) != 1 || y.logIn(site, "bob").Users["bob"].Disabled == "" {
		t.Errorf("once another group has the number, the problems are %v (%v), and bob is %+v", problems, err, site.CurrentUser("bob"))
	}
}

func TestANewMemberWaitsForPAMsAnswer(t *testing.T) {
	y := newDirectory(t)
	site := y.load(LoadSite, groupSite)
	y.logIn(site, "ann")
	found, err := site.findAccounts(t.Context(), []string{"ann", "bob"})
	check.Must(t, err)
	silent := func(context.Context, string) (string, error) { return "", context.DeadlineExceeded }
	err = site.addRefusals(t.Context(), silent, found)
	site.Adopt(found)
	if err == nil || found.Answered || site.CurrentUser("bob") != nil || site.CurrentUser("ann").Disabled != "" {
		t.Errorf("the findings are %+v, %v", found, err)
	}
}

func TestAUIDLeadsToOneUser(t *testing.T) {
	y := newDirectory(t)
	site := y.loadAs(LoadSite, groupSite+`[users]
anonymous = {}
annie = { account = "ann" }
cyril = { account = "cy" }
bob = { account = "62000:62000" }
one = { account = "62001:62001" }
other = { account = "62001:62001" }
`, true)
	site.root = false // This keeps the lookup from asking the host's PAM or SSSD.
	found, err := site.LookUp(t.Context(), Question{UIDs: []uint32{61001, 61002, 61003, 61005, 62000, 62001, 62002}})
	check.Must(t, err)
	if want := map[uint32]string{61001: "ann", 61003: "cyril", 61005: "eve", 62000: "bob"}; !reflect.DeepEqual(found.UserOf, want) {
		t.Errorf("the users are %v, want %v", found.UserOf, want)
	}
}

func TestACertificateRuleFindsOnlyPlainNames(t *testing.T) {
	site := newDirectory(t).load(LoadSite, strings.Replace(groupSite, `groups = ["staff"]`, `certificate = "{user}"`, 1))
	if !slices.Equal(site.CertificateRules, []CertificateRule{"CN={user},O=Lab", "{user}"}) {
		t.Fatalf("the rules are %v", site.CertificateRules)
	}
	for text, want := range map[string]string{
		"CN=ann,O=Lab": "ann", "CN=,O=Lab": "", "CN=ann,OU=Guests,O=Lab": "", "CN=ann,O=Lab2": "", "CN=../ann,O=Lab": "", "CN=anonymous,O=Lab": "",
	} {
		if got := site.CertificateRules[0].User(text); got != want {
			t.Errorf("%s names %q, want %q", text, got, want)
		}
	}
}
