package door

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/lab/check"
	"haul/internal/worker"
	"haul/pipeline"
	"haul/prefork"
)

// hangLimit only turns a hang into a failure.
const hangLimit = 30 * time.Second

// testParent does for a door what package server does. Its workers are goroutines.
type testParent struct {
	t          *testing.T
	dir        string
	address    string
	settings   config.Settings
	tokenStore auth.TokenStore
	jobsDir    *os.File
	log        syncBuffer

	door    *prefork.Conn[Instruction, Request]
	answers chan Answer
	// exited is closed when the door has returned.
	exited chan struct{}
	// runWorker owns a worker's socket, and started gets each of those.
	runWorker func(*net.UnixConn) error
	started   chan *net.UnixConn
}

// newParent has the users ann and bob, who share a directory. The test may change the settings before it calls start.
func newParent(t *testing.T) *testParent {
	t.Parallel()
	return newNode(t, t.TempDir(), t.TempDir())
}

// secondNode shares the parent's directories, and has settings of its own.
func (p *testParent) secondNode() *testParent { return newNode(p.t, p.dir, p.settings.StateDir) }

func newNode(t *testing.T, dir, state string) *testParent {
	p := &testParent{
		t: t, dir: dir, runWorker: worker.Run,
		answers: make(chan Answer, 1), exited: make(chan struct{}), started: make(chan *net.UnixConn, 16),
	}
	identity, err := auth.LoadKey(filepath.Join(state, "key"))
	check.Must(t, err)
	p.tokenStore, err = auth.OpenTokenStore(state)
	check.Must(t, err)
	t.Cleanup(func() { p.tokenStore.Dir.Close() })
	check.Must(t, os.MkdirAll(filepath.Join(state, config.JobsDir), 0o700))
	p.jobsDir, err = os.Open(filepath.Join(state, config.JobsDir))
	check.Must(t, err)
	t.Cleanup(func() { p.jobsDir.Close() })
	p.settings = config.Settings{
		StateDir: state, Jobs: config.DefaultJobs(),
		Identity: *identity, LoginAttempts: 10, Drain: hangLimit, Users: make(map[string]*config.User),
		Network: config.Network{AllowClearFTP: true, NoQUIC: true},
		Limits:  config.Limits{Memory: 4 * pipeline.MinPoolBytes},
		Workers: prefork.Sizes{Max: 4, Sessions: 8, Queue: 8, QueueWait: hangLimit, Idle: time.Hour, KeepWarm: time.Hour},
	}
	for _, name := range []string{"ann", "bob"} {
		p.settings.Users[name] = &config.User{View: access.View{{Dir: p.dir, Rights: access.AllRights}}}
	}
	return p
}

func (p *testParent) start() {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(p.t, err)
	defer listener.Close()
	p.address = listener.Addr().String()
	near, far, err := prefork.Pair()
	check.Must(p.t, err)
	socket, err := prefork.Socket[*net.UnixConn](far)
	check.Must(p.t, err)
	p.door = prefork.NewConn[Instruction, Request](near)

	var children sync.WaitGroup
	p.t.Cleanup(func() {
		p.door.Close()
		children.Wait()
	})
	children.Go(func() {
		defer close(p.exited)
		if err := Run(socket, &p.log, newScriptedExecutor); err != nil {
			p.t.Errorf("the door failed: %v", err)
		}
	})
	children.Go(func() { p.serveRequests(&children) })
	derivedPath := filepath.Join(p.settings.StateDir, derived.Dir)
	check.Must(p.t, os.MkdirAll(derivedPath, 0o700))
	derivedDir, err := os.Open(derivedPath)
	check.Must(p.t, err)
	defer derivedDir.Close()
	first := &Instruction{Settings: &p.settings, Files: []File{Listener, TokenStore, JobsDir, DerivedTokens}}
	check.Must(p.t, p.door.Send(first, listener, p.tokenStore.Dir, p.jobsDir, derivedDir))
	receive(p.t, p.answers)
}

func (p *testParent) serveRequests(children *sync.WaitGroup) {
	for {
		request, files, err := p.door.Receive()
		if err != nil {
			return
		}
		if request.Answer != nil {
			p.answers <- *request.Answer
			continue
		}
		socket, err := prefork.Socket[*net.UnixConn](files[0])
		if err != nil {
			p.t.Error(err)
			return
		}
		p.started <- socket
		children.Go(func() { _ = p.runWorker(socket) }) // A test may cut it off.
	}
}

// reload returns the door's failure, or the empty string.
func (p *testParent) reload() string {
	check.Must(p.t, p.door.Send(&Instruction{Settings: &p.settings}))
	return receive(p.t, p.answers).Failure
}

func (p *testParent) status() (s Status) {
	near, far, err := prefork.Pair()
	check.Must(p.t, err)
	defer near.Close()
	check.Must(p.t, p.door.Send(&Instruction{Status: true}, far))
	far.Close()
	check.Must(p.t, json.NewDecoder(near).Decode(&s))
	return s
}

func (p *testParent) issue(record *auth.Issued) auth.Token {
	if record.Rights == "" {
		record.Rights = access.AllRights.String()
	}
	token, err := p.tokenStore.Issue(&p.settings.Identity, record)
	check.Must(p.t, err)
	return token
}

func (p *testParent) awaitLog(text string) {
	p.t.Helper()
	eventually(p.t, "the log has "+text, func() bool { return strings.Contains(p.log.String(), text) })
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(hangLimit):
		t.Fatal("nothing came")
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(hangLimit); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// ftpClient is a control connection in the clear.
type ftpClient struct {
	t      *testing.T
	socket net.Conn
	*textproto.Conn
}

func dial(t *testing.T, address string) net.Conn {
	socket, err := net.Dial("tcp", address)
	check.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	check.Must(t, socket.SetDeadline(time.Now().Add(hangLimit)))
	return socket
}

func (p *testParent) connect() *ftpClient {
	socket := dial(p.t, p.address)
	c := &ftpClient{p.t, socket, textproto.NewConn(socket)}
	c.want(220, "")
	return c
}

// tryLogin wants a reply with this code and text.
func (p *testParent) tryLogin(user, password string, code int, text string) *ftpClient {
	p.t.Helper()
	c := p.connect()
	c.do("USER "+user, 331, "")
	c.do("PASS "+password, code, text)
	return c
}

func (p *testParent) login(user string) *ftpClient {
	p.t.Helper()
	return p.tryLogin(user, p.issue(&auth.Issued{User: user}).FTPPassword(), 230, "")
}

func (c *ftpClient) do(command string, code int, text string) string {
	c.t.Helper()
	check.Must(c.t, c.PrintfLine("%s", command))
	return c.want(code, text)
}

func (c *ftpClient) want(code int, text string) string {
	c.t.Helper()
	got, message, err := c.ReadResponse(code)
	if err != nil || !strings.Contains(message, text) {
		c.t.Fatalf("the reply is %d %q (%v), want %d with %q", got, message, err, code, text)
	}
	return message
}

// beginUpload returns the data connection of an upload that the server has accepted.
func (c *ftpClient) beginUpload(name string) net.Conn {
	c.t.Helper()
	var port int
	_, err := fmt.Sscanf(c.do("EPSV", 229, ""), "Entering Extended Passive Mode (|||%d|)", &port)
	check.Must(c.t, err)
	data := dial(c.t, fmt.Sprint("127.0.0.1:", port))
	c.do("STOR "+name, 150, "")
	return data
}

func (c *ftpClient) wantHangUp() {
	c.t.Helper()
	if _, err := io.Copy(io.Discard, c.R); err != nil {
		c.t.Fatalf("the server has not hung up: %v", err)
	}
}
