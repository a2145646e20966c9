package door

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/internal/auth"
	"haul/internal/backends"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/rpc"
	"haul/internal/run"
	"haul/prefork"
)

// user is a client that logs in at a door.
type user struct {
	p    *testParent
	name string
	auth.Credentials
}

func (p *testParent) holderOf(line string) user {
	return user{p: p, Credentials: auth.Credentials{Tokens: []string{line}}}
}

func (u user) at(path string) run.Location {
	return run.Location{Host: u.p.address, User: u.name, Path: path}
}

func (u user) caller() run.Caller { return run.Caller{Credentials: u.Credentials} }

var testRunner = &run.Runner{Backends: backends.All()}

func (u user) manage() *rpc.Conn {
	u.p.t.Helper()
	conn, err := testRunner.Manage(u.p.t.Context(), u.at(""), u.caller())
	check.Must(u.p.t, err)
	u.p.t.Cleanup(func() { conn.Close() })
	return conn
}

func (u user) tryDerive(request derived.Request) (derived.Made, error) {
	return derived.New(u.p.t.Context(), u.manage(), request)
}

func (u user) derive(request derived.Request) (user, derived.Info) {
	u.p.t.Helper()
	made, err := u.tryDerive(request)
	check.Must(u.p.t, err)
	return u.p.holderOf(made.Line), made.Info
}

func (u user) ids() (ids []string) {
	tokens, err := derived.List(u.p.t.Context(), u.manage())
	check.Must(u.p.t, err)
	for _, token := range tokens {
		ids = append(ids, token.ID)
	}
	return ids
}

func (u user) list(path string) error {
	return testRunner.List(u.p.t.Context(), run.Job{Sources: []run.Location{u.at(path)}}, u.caller(), func(job.Entry) error { return nil })
}

// slowJob fetches the top at a rate at which it does not end.
func (u user) slowJob() run.Job {
	return run.Job{Mode: job.Sync, Sources: []run.Location{u.at("")}, Dest: run.Location{Path: u.p.t.TempDir()}, BytesPerSecond: 1000, Transport: "tcp"}
}

func (u user) jobCredential() user {
	u.p.t.Helper()
	line, err := testRunner.IssueCredential(u.p.t.Context(), u.slowJob(), u.caller(), run.AtSource, "job1", time.Hour)
	check.Must(u.p.t, err)
	return u.p.holderOf(line)
}

// beginSlowJob returns once the door has the job.
func (u user) beginSlowJob() <-chan error {
	check.Must(u.p.t, os.WriteFile(filepath.Join(u.p.dir, "large"), bytes.Repeat([]byte{1}, 1<<20), 0o644))
	ended, j := make(chan error, 1), u.slowJob()
	var running sync.WaitGroup
	u.p.t.Cleanup(running.Wait)
	running.Go(func() {
		_, err := testRunner.Run(u.p.t.Context(), j, u.caller())
		ended <- err
	})
	eventually(u.p.t, "the job runs", func() bool { return len(u.p.status().Jobs) == 1 })
	return ended
}

func (p *testParent) recordOf(u user) string {
	token, err := auth.ParseToken(u.Tokens[0])
	check.Must(p.t, err)
	return filepath.Join(p.settings.StateDir, derived.Dir, token.Verifier().Name+".json")
}

// endNow makes a derived token's time run out.
func (p *testParent) endNow(u user) {
	check.Must(p.t, os.Chtimes(p.recordOf(u), time.Time{}, time.Now().Add(-time.Second)))
}

func TestAJobsCredentialOpensNothingAfterItsEnd(t *testing.T) {
	hash, err := auth.HashPassword("open sesame")
	check.Must(t, err)
	authority := lab.NewCertificate(t, t.TempDir(), "authority", nil)
	certificate := lab.NewCertificate(t, t.TempDir(), "Ann", authority)
	// Each case has the user log in at one node, and ends the credential there while the job runs at another.
	type world struct {
		node             *testParent
		user, credential user
		issued           *auth.Issued
	}
	change := func(w world, edit func(ann *config.User)) {
		edit(w.node.settings.Users["ann"])
		w.node.reload()
	}
	for name, c := range map[string]struct {
		login string
		end   func(w world)
	}{
		"the job ends": {byToken, func(w world) {
			check.Must(w.node.t, testRunner.EndCredential(context.Background(), w.user.at(""), w.credential.Tokens[0]))
		}},
		"it lapses":                {byPassword, func(w world) { w.node.endNow(w.credential) }},
		"the token is revoked":     {byToken, func(w world) { check.Must(w.node.t, w.node.tokenStore.Revoke(w.issued.ID())) }},
		"the user's token expires": {"derived", func(w world) { w.node.endNow(w.user) }},
		"the password changes":     {byPassword, func(w world) { change(w, func(ann *config.User) { ann.PasswordHash = "" }) }},
		"the certificate changes":  {byCertificate, func(w world) { change(w, func(ann *config.User) { ann.Certificate = "Other" }) }},
		"the user is removed": {byPassword, func(w world) {
			delete(w.node.settings.Users, "ann")
			w.node.settings.RemovedUsers = map[string]auth.Holder{"ann": {Gone: true}}
			w.node.reload()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newParent(t)
			other := p.secondNode()
			for _, node := range []*testParent{p, other} {
				node.settings.Users["ann"].PasswordHash, node.settings.Users["ann"].Certificate = hash, "Ann"
				node.settings.ClientCAs, _ = os.ReadFile(authority.CertFile)
				node.start()
			}
			w := world{node: p, issued: &auth.Issued{User: "ann"}}
			w.user = p.holderOf(p.issue(w.issued).Encode())
			roots := filepath.Join(t.TempDir(), "roots")
			check.Must(t, os.WriteFile(roots, p.settings.Identity.CertificatePEM(), 0o644))
			switch c.login {
			case byPassword:
				w.user = user{p, "ann", auth.Credentials{Password: "open sesame", CAFile: roots}}
			case byCertificate:
				w.user = user{p, "", auth.Credentials{CertFile: certificate.CertFile, KeyFile: certificate.KeyFile, CAFile: roots}}
			case "derived":
				w.user, _ = w.user.derive(derived.Request{})
			}
			w.credential = w.user.jobCredential()
			line := w.credential.Tokens[0]
			ended := other.holderOf(line).beginSlowJob()
			c.end(w)
			check.Error(t, receive(t, ended), job.ErrRefused, "the job's credential")
			other.awaitLog("job=job1")
			for _, node := range []*testParent{p, other} {
				holder := node.holderOf(line)
				check.Error(t, holder.list(""), job.ErrRefused)
				check.Error(t, testRunner.RenewCredential(t.Context(), holder.at(""), line), job.ErrRefused)
				check.Must(t, testRunner.EndCredential(t.Context(), holder.at(""), line))
			}
		})
	}
}

func TestARenewalGivesTheWholeLifeButNoMoreThanTheLoginHas(t *testing.T) {
	p := newParent(t)
	p.start()
	soon := time.Now().Add(30 * time.Minute).Truncate(time.Second)
	for _, expires := range []time.Time{{}, soon} {
		credential := p.holderOf(p.issue(&auth.Issued{User: "ann", Expires: expires}).Encode()).jobCredential()
		check.Must(t, os.Chtimes(p.recordOf(credential), time.Time{}, time.Now().Add(10*time.Minute)))
		check.Must(t, testRunner.RenewCredential(t.Context(), credential.at(""), credential.Tokens[0]))
		info, err := os.Stat(p.recordOf(credential))
		check.Must(t, err)
		if ends := info.ModTime(); expires.IsZero() && !ends.After(soon) || !expires.IsZero() && !ends.Equal(soon) {
			t.Errorf("with a token that expires at %v, it ends at %v", expires, ends)
		}
	}
}

func TestAJobsCredentialHasNoMoreThanItsLoginAndMakesNoTokens(t *testing.T) {
	p := newParent(t)
	p.settings.LoginAttempts = 1
	p.start()
	reader := p.holderOf(p.issue(&auth.Issued{User: "ann", Path: "run", Rights: "read"}).Encode())
	for end, path := range map[run.Side]string{run.AtSource: "other", run.AtDest: "run"} {
		j := run.Job{Mode: job.Sync, Sources: []run.Location{reader.at(path)}, Dest: reader.at(path)}
		_, err := testRunner.IssueCredential(t.Context(), j, reader.caller(), end, "job1", time.Hour)
		check.Error(t, err, job.ErrRefused)
	}
	ann := p.holderOf(p.issue(&auth.Issued{User: "ann"}).Encode())
	credential := ann.jobCredential()
	_, err := credential.tryDerive(derived.Request{})
	check.Error(t, err, job.ErrRefused, "credential of a job")
	_, err = derived.List(t.Context(), credential.manage())
	check.Error(t, err, job.ErrRefused, "credential of a job")

	// Another user's failures from the same address do not stop a job.
	p.tryLogin("bob", "wrong", 530, "")
	check.Error(t, ann.list(""), job.ErrRefused, "too many logins")
	check.Must(t, credential.list(""))
}

func TestANarrowerTokenStaysInItsParentAndDiesWithIt(t *testing.T) {
	p := newParent(t)
	p.settings.Tokens.MaxLife = 48 * time.Hour
	p.start()
	check.Must(t, os.MkdirAll(filepath.Join(p.dir, "run/sub"), 0o755))
	check.Must(t, os.Symlink("..", filepath.Join(p.dir, "run/up")))
	record := &auth.Issued{User: "ann"}
	ann, bob := p.holderOf(p.issue(record).Encode()), p.holderOf(p.issue(&auth.Issued{User: "bob"}).Encode())
	child, childInfo := ann.derive(derived.Request{Path: "run", Rights: "read", Life: time.Hour})
	_, siblingInfo := ann.derive(derived.Request{})
	grandchild, info := child.derive(derived.Request{Path: "/run/sub/"})
	if info.Rights != "read" || info.Path != "run/sub" || !info.Expires.Equal(childInfo.Expires) || info.Parent != childInfo.ID {
		t.Errorf("%+v has come from %+v", info, childInfo)
	}
	if life := siblingInfo.Expires.Sub(siblingInfo.Created); life < 47*time.Hour || life > 49*time.Hour {
		t.Errorf("a token lasts for %v by default", life)
	}
	check.Must(t, grandchild.list("run/sub"))
	check.Error(t, grandchild.list("run/other"), job.ErrRefused)
	_, err := child.tryDerive(derived.Request{Path: "runner"})
	check.Error(t, err, job.ErrRefused, "only /run")
	_, err = child.tryDerive(derived.Request{Rights: "write"})
	check.Error(t, err, job.ErrRefused, "rights")
	_, err = ann.tryDerive(derived.Request{Life: 49 * time.Hour})
	check.Error(t, err, job.ErrUsage, "2d at most")

	if got := child.ids(); !slices.Equal(got, []string{childInfo.ID, info.ID}) || len(ann.ids()) != 4 || len(bob.ids()) != 1 {
		t.Errorf("the child sees %v, its parent %v, and another user %v", got, ann.ids(), bob.ids())
	}
	for id, holder := range map[string]user{record.ID(): child, siblingInfo.ID: child, childInfo.ID: grandchild, info.ID: bob} {
		check.Error(t, derived.Revoke(t.Context(), holder.manage(), id), job.ErrUsage, "no token has that id")
	}
	throughLink, _ := child.derive(derived.Request{Path: "run/up"})
	check.Error(t, throughLink.list("run/up"), job.ErrRefused, "leads out")
	last := grandchild
	for range maxTokenDepth - 2 {
		last, _ = last.derive(derived.Request{})
	}
	_, err = last.tryDerive(derived.Request{})
	check.Error(t, err, job.ErrRefused, "chain")

	check.Must(t, derived.Revoke(t.Context(), ann.manage(), strings.ToUpper(childInfo.ID)))
	check.Error(t, last.list("run/sub"), job.ErrRefused, "revoked")
	if got := ann.ids(); !slices.Equal(got, []string{record.ID(), siblingInfo.ID}) {
		t.Errorf("%v are left", got)
	}
	p.awaitLog(`token_id=` + record.ID() + ` action="token new" token=` + childInfo.ID)
	p.awaitLog(`action="token revoke" token=` + childInfo.ID)

	p.settings.Tokens.NoSelfService = true
	p.reload()
	_, err = ann.tryDerive(derived.Request{})
	check.Error(t, err, job.ErrRefused, "does not let users")
	ann.jobCredential()
}

func TestTheOperatorEndsASession(t *testing.T) {
	p := newParent(t)
	p.start()
	ann := p.holderOf(p.issue(&auth.Issued{User: "ann"}).Encode())
	ended := ann.beginSlowJob()
	near, far, err := prefork.Pair()
	check.Must(t, err)
	check.Must(t, p.door.Send(&Instruction{Operator: true}, far))
	far.Close()
	operator := rpc.NewConn(near)
	defer operator.Close()
	status := p.status()
	for id, want := range map[string]bool{"none": false, status.Clients[0].ID: true} {
		if had, err := rpc.Call[string, bool](t.Context(), operator, MethodEndSession, id); had != want || err != nil {
			t.Errorf("ending %s: %v, %v", id, had, err)
		}
	}
	if err := receive(t, ended); !errors.Is(err, job.ErrRefused) || status.Jobs[0].Session != status.Clients[0].ID {
		t.Errorf("the job of %+v has ended with %v", status, err)
	}
	check.Must(t, ann.list(""))
}

func TestANarrowTokenCannotUseUpItsUsersAllowance(t *testing.T) {
	p := newParent(t)
	p.start()
	ann := p.holderOf(p.issue(&auth.Issued{User: "ann"}).Encode())
	lent, _ := ann.derive(derived.Request{Rights: "read"})
	child, _ := lent.derive(derived.Request{})
	text, err := os.ReadFile(p.recordOf(child))
	check.Must(t, err)
	for i := range derived.MaxTokens/2 - 1 { // Copies of the record spare the flushes.
		file := filepath.Join(p.settings.StateDir, derived.Dir, derived.PasswordDigest(string(rune(i)))+".json")
		check.Must(t, os.WriteFile(file, text, 0o600))
		check.Must(t, os.Chtimes(file, time.Time{}, time.Now().Add(time.Hour)))
	}
	for _, holder := range []user{lent, child} {
		_, err = holder.tryDerive(derived.Request{})
		check.Error(t, err, job.ErrRefused, "limit of 50 tokens")
	}
	other, _ := ann.derive(derived.Request{Rights: "read"})
	other.derive(derived.Request{})
}
