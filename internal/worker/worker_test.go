package worker

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/wire"
	"haul/pipeline"
	"haul/prefork"
)

// hangLimit only turns a hang into a failure.
const hangLimit = 30 * time.Second

// testDoor gives orders to a worker that runs in a goroutine.
type testDoor struct {
	t   *testing.T
	dir string
	*prefork.Conn[Order, Report]
	// exited is closed when the worker has returned.
	exited chan struct{}
}

func startWorker(t *testing.T) *testDoor {
	t.Parallel()
	near, far, err := prefork.Pair()
	check.Must(t, err)
	check.Must(t, near.SetReadDeadline(time.Now().Add(hangLimit)))
	socket, err := prefork.Socket[*net.UnixConn](far)
	check.Must(t, err)
	d := &testDoor{t: t, dir: t.TempDir(), Conn: prefork.NewConn[Order, Report](near), exited: make(chan struct{})}
	go func() {
		defer close(d.exited)
		if err := Run(socket); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() {
		d.Close()
		<-d.exited
	})
	d.order(Order{Setup: &Setup{Memory: pipeline.MinPoolBytes, Idle: time.Hour}})
	return d
}

func (d *testDoor) order(o Order) { check.Must(d.t, d.Send(&o)) }

func (d *testDoor) view(rights access.Rights) access.View {
	return access.View{{Dir: d.dir, Rights: rights}}
}

// await passes over reports until it finds the wanted one.
func (d *testDoor) await(wanted func(*Report) bool) *Report {
	d.t.Helper()
	for {
		r, files, err := d.Receive()
		check.Must(d.t, err)
		files.Close()
		if wanted(r) {
			return r
		}
	}
}

func (d *testDoor) awaitClosed(session uint64) {
	d.t.Helper()
	d.await(func(r *Report) bool { return r.Closed == session })
}

func (d *testDoor) awaitEnded() *Ended {
	d.t.Helper()
	return d.await(func(r *Report) bool { return r.Ended != nil }).Ended
}

// open returns the client's end of a session, which is FTP if hello is nil.
func (d *testDoor) open(session uint64, hello *wire.Hello) net.Conn {
	near, far, err := prefork.Pair()
	check.Must(d.t, err)
	defer far.Close()
	d.t.Cleanup(func() { near.Close() })
	check.Must(d.t, near.SetDeadline(time.Now().Add(hangLimit)))
	loopback := netip.MustParseAddrPort("127.0.0.1:4285")
	open := &Open{Session: session, Local: loopback, Client: loopback, View: d.view(access.AllRights), Network: config.Network{NoQUIC: true}, Hello: hello}
	check.Must(d.t, d.Send(&Order{Open: open}, far))
	return near
}

type ftpClient struct {
	t *testing.T
	*textproto.Conn
}

func (d *testDoor) openFTP(session uint64) ftpClient {
	return ftpClient{d.t, textproto.NewConn(d.open(session, nil))}
}

func (c ftpClient) do(command string, code int) string {
	c.t.Helper()
	check.Must(c.t, c.PrintfLine("%s", command))
	return c.want(code)
}

func (c ftpClient) want(code int) string {
	c.t.Helper()
	_, message, err := c.ReadResponse(code)
	check.Must(c.t, err)
	return message
}

// upload sends some data, and leaves its connection open.
func (c ftpClient) upload(name, text string) net.Conn {
	c.t.Helper()
	var port int
	_, err := fmt.Sscanf(c.do("EPSV", 229), "Entering Extended Passive Mode (|||%d|)", &port)
	check.Must(c.t, err)
	data, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	check.Must(c.t, err)
	c.t.Cleanup(func() { data.Close() })
	c.do("STOR "+name, 150)
	fmt.Fprint(data, text)
	return data
}

func TestAnActivityIsReportedFromItsBeginningToItsEnd(t *testing.T) {
	d := startWorker(t)
	c := d.openFTP(5)
	data := c.upload("f", "12345")
	began := d.await(func(r *Report) bool { return r.Began != nil }).Began
	if began.Session != 5 || began.Activity.Action != "upload" || began.Activity.Path != "/f" {
		t.Errorf("it began as %+v", began)
	}
	d.await(func(r *Report) bool { return r.Moved[began.ID] == 5 })
	data.Close()
	c.want(226)
	if ended := d.awaitEnded(); ended.ID != began.ID || ended.Error != nil || ended.Summary.Bytes != 5 {
		t.Errorf("it ended as %+v", ended)
	}
	c.do("QUIT", 221)
	d.awaitClosed(5)
	if text, err := os.ReadFile(filepath.Join(d.dir, "f")); string(text) != "12345" {
		t.Errorf("the file has %q: %v", text, err)
	}
}

func TestOnlyASessionThatUsesALostRightEnds(t *testing.T) {
	d := startWorker(t)
	reader, writer := d.openFTP(1), d.openFTP(2)
	reader.do("MLST /", 250)
	writer.upload("f", "12345")
	for session := range uint64(2) {
		d.order(Order{Renew: &Renew{Session: session + 1, View: d.view(access.Read)}})
	}
	if ended := d.awaitEnded(); ended.Error == nil || !strings.Contains(ended.Error.Cause, "lost a right") {
		t.Errorf("the upload ended as %+v", ended)
	}
	d.awaitClosed(2)
	reader.do("MLST /", 250)
	reader.do("MKD d", 550)
}

// openHaul returns the messages that follow the welcome.
func (d *testDoor) openHaul(session uint64) *wire.Reader {
	hello := &wire.Hello{Version: 1, Session: wire.SessionID{byte(session)}, Transports: []string{"tcp"}}
	in := wire.NewReader(d.open(session, hello))
	m, err := in.Read(wire.MaxFrame)
	if err != nil || m.Welcome == nil {
		d.t.Fatalf("the login got %+v: %v", m, err)
	}
	return in
}

func wantAbort(t *testing.T, in *wire.Reader, cause string) {
	t.Helper()
	for {
		m, err := in.Read(wire.MaxFrame)
		check.Must(t, err)
		if m.Abort != nil {
			if !strings.Contains(m.Abort.Cause, cause) {
				t.Errorf("the client was told %q, want %q", m.Abort.Cause, cause)
			}
			return
		}
	}
}

func TestClientsLearnWhyTheirSessionsEnd(t *testing.T) {
	d := startWorker(t)
	first, second := d.openHaul(1), d.openHaul(2)
	d.order(Order{End: &End{Session: 1, Why: &job.Error{Code: job.ErrRefused, Cause: "the token has been revoked"}}})
	wantAbort(t, first, "the token has been revoked")
	d.order(Order{Stop: true})
	wantAbort(t, second, "shutting down")
	<-d.exited
}

func TestAWorkerEndsWithItsDoor(t *testing.T) {
	d := startWorker(t)
	file := filepath.Join(d.dir, "f")
	check.Must(t, os.WriteFile(file, []byte("old"), 0o644))
	d.openFTP(1).upload("f", "12345")
	d.Close()
	<-d.exited
	if text, err := os.ReadFile(file); string(text) != "old" {
		t.Errorf("the unfinished upload has replaced the file with %q: %v", text, err)
	}
}

func TestALaneWithoutTheSessionsSecretIsDropped(t *testing.T) {
	d := startWorker(t)
	d.openHaul(1)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	check.Must(t, err)
	defer client.Close()
	lane, err := listener.AcceptTCP()
	check.Must(t, err)
	noProof := []byte{22, 3, 3, 0, 4, 0xff, 0, 0, 0} // This is a whole TLS record, with a message of no known kind.
	check.Must(t, d.Send(&Order{Lane: &Lane{Session: wire.SessionID{1}, Unread: noProof}}, lane))
	lane.Close()

	// The worker would wait for a proof for proofLimit, had it not seen the bytes that the door has read.
	check.Must(t, client.SetReadDeadline(time.Now().Add(proofLimit-time.Second)))
	if _, err := io.ReadAll(client); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the lane has stayed open")
	}
}

func TestUnprovedLanesAreBounded(t *testing.T) {
	w := new(worker)
	greedy, admitted := wire.SessionID{1}, 0
	for admitted <= maxUnproved && w.lanes.take(greedy, &w.registry) {
		admitted++
	}
	if want := min(prefork.DescriptorLimit()/4, maxUnproved); admitted != want {
		t.Fatalf("%d lanes were admitted, want %d", admitted, want)
	}
	w.lanes.proved(greedy)
	if !w.lanes.take(wire.SessionID{2}, &w.registry) {
		t.Error("a lane that has been dealt with has not made room")
	}
}
