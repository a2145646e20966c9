package door

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/wire"
	"haul/internal/worker"
	"haul/prefork"
)

func TestLogins(t *testing.T) {
	p := newParent(t)
	hash, err := auth.HashPassword("ann's password")
	check.Must(t, err)
	p.settings.Users["ann"].PasswordHash = hash
	p.settings.Disabled = map[string]*config.User{"cy": {Disabled: "their account is locked"}}
	p.start()
	tokenOf := func(record auth.Issued) string { return p.issue(&record).FTPPassword() }

	p.tryLogin("ann", "ann's password", 230, "").do("MKD d", 257, "")
	p.tryLogin("bob", tokenOf(auth.Issued{User: "bob", Rights: "read"}), 230, "").do("RMD d", 550, "")
	p.tryLogin("bob", "ann's password", 530, "the user or the password is wrong")
	p.tryLogin("ann", tokenOf(auth.Issued{User: "bob"}), 530, "another user's")
	p.tryLogin("bob", tokenOf(auth.Issued{User: "bob", Expires: time.Now().Add(-time.Hour)}), 530, "expired")
	p.tryLogin("cy", tokenOf(auth.Issued{User: "cy"}), 530, "their account is locked")
	p.tryLogin("anonymous", "x", 530, "no anonymous access")
	p.tryLogin("a-password-by-mistake", "x", 530, "the user or the password is wrong")
	if log := p.log.String(); strings.Count(log, "login refused\"") != 6 || strings.Contains(log, "by-mistake") {
		t.Errorf("the log should have six refusals and no unknown name:\n%s", log)
	}
}

func TestAnAddressMayFailOnlySoOften(t *testing.T) {
	p := newParent(t)
	p.settings.LoginAttempts = 1
	p.start()
	p.login("ann")
	p.tryLogin("anonymous", "x", 530, "no anonymous access")
	p.tryLogin("ann", p.issue(&auth.Issued{User: "ann"}).FTPPassword(), 530, "too many logins")
}

func TestLimitsOnSessions(t *testing.T) {
	p := newParent(t)
	p.settings.Sessions, p.settings.Users["ann"].Sessions = 2, 1
	p.start()
	password := p.issue(&auth.Issued{User: "ann"}).FTPPassword()
	first := p.login("ann")
	p.tryLogin("ann", password, 421, "this user has their limit of 1")
	p.login("bob")
	p.tryLogin("bob", p.issue(&auth.Issued{User: "bob"}).FTPPassword(), 421, "its limit of 2")
	if workers := p.status().Workers; len(workers) != 2 || workers[0].User == workers[1].User {
		t.Errorf("each user should have a worker: %+v", workers)
	}

	first.do("QUIT", 221, "")
	eventually(t, "the session ends", func() bool { return p.status().Sessions == 1 })
	p.tryLogin("ann", password, 230, "")
}

func TestASessionEndsWithItsLogin(t *testing.T) {
	for name, withdraw := range map[string]func(*testParent, *auth.Issued){
		"a revoked token": func(p *testParent, record *auth.Issued) { check.Must(p.t, p.tokenStore.Revoke(record.ID())) },
		"a removed user":  func(p *testParent, _ *auth.Issued) { delete(p.settings.Users, "ann") },
		"another account": func(p *testParent, _ *auth.Issued) { p.settings.Users["ann"].Account = &prefork.Account{GID: 1} },
		"a lost right":    func(p *testParent, _ *auth.Issued) { p.settings.Users["ann"].View[0].Rights = access.Read },
	} {
		t.Run(name, func(t *testing.T) {
			p := newParent(t)
			p.start()
			record := &auth.Issued{User: "ann"}
			ann, bob := p.tryLogin("ann", p.issue(record).FTPPassword(), 230, ""), p.login("bob")
			file := filepath.Join(p.dir, "f")
			check.Must(t, os.WriteFile(file, []byte("old"), 0o644))
			fmt.Fprint(ann.beginUpload("f"), "12345")
			withdraw(p, record)
			p.reload()
			ann.wantHangUp()
			bob.do("MKD d", 257, "")
			eventually(t, "the session ends", func() bool { return p.status().Sessions == 1 })
			if text, err := os.ReadFile(file); string(text) != "old" {
				t.Errorf("the unfinished upload has replaced the file with %q: %v", text, err)
			}
		})
	}
}

func TestSettingsThatCannotBeUsedLeaveTheOldOnes(t *testing.T) {
	p := newParent(t)
	p.start()
	delete(p.settings.Users, "ann")
	p.settings.Chain = []byte("no certificate")
	if p.reload() == "" {
		t.Error("the door has accepted the settings")
	}
	p.login("ann")
}

func TestAWorkersDeathEndsOnlyItsOwnSessions(t *testing.T) {
	p := newParent(t)
	p.start()
	ann := p.login("ann")
	annsWorker := receive(t, p.started)
	bob := p.login("bob")
	ann.beginUpload("f")
	eventually(t, "the door knows of the job", func() bool { return len(p.status().Jobs) == 1 })

	annsWorker.Close()
	ann.wantHangUp()
	p.awaitLog("a worker ended unexpectedly")
	p.awaitLog(`result=failed cause="its worker ended unexpectedly"`)
	bob.do("MKD bobs", 257, "")
	p.login("ann").do("MKD anns", 257, "")
}

func TestADrainLetsATransferFinish(t *testing.T) {
	p := newParent(t)
	p.start()
	idle, busy := p.login("ann"), p.login("bob")
	data := busy.beginUpload("f")
	check.Must(t, p.door.Send(&Instruction{Drain: true}))
	idle.want(421, "stopping")
	p.tryLogin("ann", p.issue(&auth.Issued{User: "ann"}).FTPPassword(), 421, "shutting down")

	fmt.Fprint(data, "12345")
	data.Close()
	busy.want(226, "")
	receive(t, p.exited)
	p.awaitLog("action=upload path=/f files=1 failed=0 deleted=0 bytes=5")
}

// loginHaul sends the login of haul's own protocol.
func (p *testParent) loginHaul(hello *wire.Hello) *wire.Reader {
	token := p.issue(&auth.Issued{User: "ann"})
	c := p.connect()
	c.do("AUTH TLS", 234, "")
	secure := tls.Client(c.socket, auth.PinnedTLS([]auth.Token{token}))
	c.Conn = textproto.NewConn(secure)
	c.do(wire.ControlCommand, 200, "")
	hello.Version, hello.TokenSecret, hello.Transports = 1, token.Secret[:], []string{"tcp"}
	var frame bytes.Buffer
	check.Must(p.t, wire.AppendFrame(&frame, &wire.Message{Hello: hello}))
	_, err := secure.Write(frame.Bytes())
	check.Must(p.t, err)
	return wire.NewReader(c.R)
}

func TestHaulLoginsThatAreRefused(t *testing.T) {
	p := newParent(t)
	p.start()
	answer := func(hello wire.Hello) *wire.Message {
		m, err := p.loginHaul(&hello).Read(wire.MaxFrame)
		check.Must(t, err)
		return m
	}
	if m := answer(wire.Hello{Session: wire.SessionID{1}}); m.Welcome == nil {
		t.Fatalf("a good login got %+v", m)
	}
	if m := answer(wire.Hello{Session: wire.SessionID{1}}); m.Abort == nil || !strings.Contains(m.Abort.Cause, "in use") {
		t.Errorf("a second login with the same id got %+v", m)
	}
	if m := answer(wire.Hello{Session: wire.SessionID{2}, Clear: true}); m.Abort == nil || m.Abort.Code != job.ErrRefused {
		t.Errorf("a login that asks for clear data got %+v", m)
	}
}

// The test stands where the worker would, to see what the door hands over.
func TestLanesReachTheWorkerOfTheirLogin(t *testing.T) {
	p := newParent(t)
	p.runWorker = func(*net.UnixConn) error { return nil }
	p.start()
	id := wire.SessionID{7}
	openLane := func(id wire.SessionID) net.Conn {
		c := p.connect()
		fmt.Fprintf(c.socket, "%s %x\r\nproof", wire.LaneCommand, id[:])
		return c.socket
	}
	openLane(wire.SessionID{8})
	early := openLane(id)
	p.loginHaul(&wire.Hello{Session: id, Password: "unused"})

	socket := receive(t, p.started)
	defer socket.Close()
	check.Must(t, socket.SetReadDeadline(time.Now().Add(hangLimit)))
	orders := prefork.NewConn[worker.Report, worker.Order](socket)
	next := func() (*worker.Order, prefork.Files) {
		order, files, err := orders.Receive()
		check.Must(t, err)
		t.Cleanup(files.Close)
		return order, files
	}
	next() // This is the Setup.
	order, _ := next()
	if hello := order.Open.Hello; hello.Session != id || len(hello.TokenSecret) > 0 || hello.Password != "" {
		t.Errorf("the worker should get the login without its credentials: %+v", hello)
	}
	wantLane := func(client net.Conn) {
		t.Helper()
		order, files := next()
		if order.Lane == nil || order.Lane.Session != id || len(files) != 1 {
			t.Fatalf("the worker got %+v with %d files", order, len(files))
		}
		lane, err := prefork.Socket[*net.TCPConn](files[0])
		check.Must(t, err)
		defer lane.Close()
		fmt.Fprint(client, " and data")
		client.Close()
		rest, err := io.ReadAll(lane)
		if got := string(order.Lane.Unread) + string(rest); err != nil || got != "proof and data" {
			t.Errorf("the lane carried %q: %v", got, err)
		}
	}
	wantLane(early)
	wantLane(openLane(id))
}
