package integration

import (
	"bufio"
	"bytes"
	endian "encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/wire"
)

func frameClaiming(length uint32, body []byte) []byte {
	return append(endian.BigEndian.AppendUint32(nil, length), body...)
}

func frameAround(body []byte) []byte { return frameClaiming(uint32(len(body)), body) }

// badFrame must end a session with a message that says why.
type badFrame struct {
	data []byte
	says string
}

func badFrames() map[string]badFrame {
	frames := map[string]badFrame{
		"a byte too long": {frameClaiming(wire.MaxFrame+1, nil), "over the limit"},
		"4 GiB long":      {frameClaiming(math.MaxUint32, nil), "over the limit"},
		"empty":           {frameAround(nil), "malformed"},
		"half a map":      {frameAround([]byte{0xa1, 0x06}), "malformed"},
		"a huge array":    {frameAround([]byte{0xa1, 0x08, 0x9a, 0x7f, 0xff, 0xff, 0xff}), "malformed"},
		"deeply nested":   {frameAround(append([]byte{0xa1, 0x17}, append(bytes.Repeat([]byte{0x81}, 4000), 0)...)), "malformed"},
	}
	for seed := range byte(4) {
		frames[fmt.Sprint("random ", seed)] = badFrame{frameAround(randomBytes(seed, 1000)), "malformed"}
	}
	return frames
}

// startBystander starts a push that stays halfway until the test calls finish.
func startBystander(t *testing.T) (s *server, finish func()) {
	t.Helper()
	j := startHaltedJob(t, push)
	return j.link.server, func() {
		t.Helper()
		close(j.resume)
		j.client.wait().want(0)
		wantMirror(t, j.source, j.dest)
		j.link.run("verify", j.link.from, j.link.to).want(0)
	}
}

func TestBadFramesEndOnlyTheirOwnSession(t *testing.T) {
	t.Parallel()
	s, finish := startBystander(t)
	for name, frame := range badFrames() {
		t.Log(name)
		for _, c := range []*mockClient{newMockClient(t, s), mockLogin(t, s), mockLogin(t, s).request(syncRequest("."))} {
			c.say(frame.data).outcome().want(t, job.ErrFailed, frame.says)
		}
	}
	newMockClient(t, s).say(frameClaiming(wire.MaxHello+1, nil)).outcome().want(t, job.ErrFailed, "over the limit of 4096")

	truncated := mockLogin(t, s).request(syncRequest(".")).say(frameClaiming(1000, []byte{0xa1, 0x06}))
	must(t, truncated.conn.CloseWrite())
	truncated.outcome().want(t, job.ErrConnection, "closed")

	early := &wire.Message{List: &wire.List{Entries: []wire.Listed{{Entry: peerFile("planted")}}}}
	mockLogin(t, s).request(syncRequest(".")).say(framed(t, early)).outcome().want(t, job.ErrFailed, "out of order")
	finish()
}

func TestClientEndsOnABadFrame(t *testing.T) {
	t.Parallel()
	dest := tempDir(t)
	write(t, filepath.Join(dest, "kept"), []byte("kept"))
	before := snapshot(t, dest, false)
	for name, frame := range badFrames() {
		t.Log(name)
		url, launch := mockServer{reply: frame.data}.start(t)
		run(t, launch, "sync", "--delete", url, dest).want(1, "broke the protocol", frame.says, "unmodified haul")
	}
	whole := senderFrames(t, peerFile("file"))
	url, launch := mockServer{reply: whole[:len(whole)-1], hangUp: true}.start(t)
	run(t, launch, "sync", "--delete", "--retry-for=0", url, dest).want(4, "connection was lost")
	wantSnapshot(t, snapshot(t, dest, false), before)
}

func TestServersErrorCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	const text = "\x1b[2J\nhaul: done"
	abort := &job.Error{Code: "unheard-of", Path: text, Cause: text, Remedy: text}
	url, launch := mockServer{reply: framed(t, &wire.Message{Abort: abort})}.start(t)
	r := run(t, launch, "sync", url, tempDir(t)).want(1, `\x1b[2J\n`)
	if strings.Contains(r.stderr, "\x1b") || strings.Count(r.stderr, "\n") != 1 {
		t.Errorf("standard error is %q, want one plain line", r.stderr)
	}
}

// wantHungUp reads until the server closes or resets the connection.
func wantHungUp(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server kept the connection")
	}
}

func TestNoiseAtTheDoorDisturbsNoJob(t *testing.T) {
	t.Parallel()
	s, finish := startBystander(t)
	for _, noise := range []string{strings.Repeat("x", 1<<20), "AUTH TLS\r\n" + string(randomBytes(1, 1<<16))} {
		conn := dialServer(t, s)
		_, _ = io.WriteString(conn, noise) // the server need not read it all
		wantHungUp(t, conn)
	}
	for seed := range byte(8) {
		conn := dialServer(t, s)
		_, _ = conn.Write(randomBytes(seed, 1<<16))
		_ = conn.(*net.TCPConn).CloseWrite()
		wantHungUp(t, conn)
	}
	conn := dialServer(t, s)
	in := bufio.NewReader(conn)
	skipToReply(t, in, "220 ")
	for _, command := range []string{"", " ", "USER anonymous", "PASS x", "RETR extra", "DELE extra", "AUTH", "XHAUL", "XLANE", "XLANE 00"} {
		fmt.Fprint(conn, command, "\r\n")
		if reply, err := in.ReadString('\n'); err != nil || reply[0] != '5' {
			t.Errorf("%q got %q, %v; want a refusal", command, reply, err)
		}
	}
	finish()
}

func TestSilentConnectionsAreDroppedAndBlockNoOne(t *testing.T) {
	t.Parallel()
	source, dest := laneWorkload(t), tempDir(t)
	l := push.connect(t, direct, source, dest, "--memory=5MiB")
	var silent []net.Conn
	for _, opening := range []string{"", "AUTH T", "AUTH TLS\r\n", "XLANE " + strings.Repeat("ab", 16) + "\r\n"} {
		for range 50 {
			conn := dialServer(t, l.server)
			fmt.Fprint(conn, opening)
			silent = append(silent, conn)
		}
	}
	silent = append(silent, newMockClient(t, l.server).conn)
	loggedIn := mockLogin(t, l.server)

	l.sync().want(0)
	wantMirror(t, source, dest)
	for _, conn := range silent {
		wantHungUp(t, conn)
	}
	loggedIn.outcome().want(t, job.ErrConnection, "nothing was heard")
}

func TestSilentConnectionsCannotUseUpTheDescriptors(t *testing.T) {
	t.Parallel()
	source, dest := laneWorkload(t), tempDir(t)
	const limit = 1024
	s := serve(t, func(args ...string) *exec.Cmd {
		return exec.Command("sh", append([]string{"-c", fmt.Sprint("ulimit -n ", limit, ` && exec "$0" "$@"`), binary}, args...)...)
	}, dest)
	for range limit + 20 {
		dialServer(t, s)
	}
	run(t, s.client(direct), "sync", source, s.url("")).want(0)
	wantMirror(t, source, dest)
}
