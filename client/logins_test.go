package client_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"haul/client"
	"haul/internal/lab/check"
)

// helloCutter fails the first write of a Hello's size once it is armed.
type helloCutter struct {
	net.Conn
	armed *atomic.Bool
}

func (c helloCutter) Write(p []byte) (int, error) {
	if len(p) > 100 && c.armed.Swap(false) {
		return 0, errors.New("cut")
	}
	return c.Conn.Write(p)
}

// cuttingProxy returns its address, and counts the connections through it.
func cuttingProxy(t *testing.T, server string, armed *atomic.Bool, connections *atomic.Int32) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.Must(t, err)
	var flows sync.WaitGroup
	t.Cleanup(func() { listener.Close(); flows.Wait() })
	flows.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			connections.Add(1)
			far, err := net.Dial("tcp", server)
			if err != nil {
				near.Close()
				continue
			}
			flows.Go(func() { _, _ = io.Copy(near, far); near.Close() })
			flows.Go(func() { _, _ = io.Copy(helloCutter{far, armed}, near); far.Close() })
		}
	})
	return listener.Addr().String()
}

func TestAKeptLoginThatHasJustDiedIsMadeAgain(t *testing.T) {
	remote, o := serve(t, t.TempDir())
	var armed atomic.Bool
	remote.Host, o.DryRun = cuttingProxy(t, remote.Host, &armed, new(atomic.Int32)), true // A dry run opens no lanes.
	c := client.New()
	defer c.Close()
	source := ones(t, 1)
	_, err := c.Sync(t.Context(), source, remote, o)
	check.Must(t, err)

	armed.Store(true)
	if summary, err := c.Sync(t.Context(), source, remote, o); err != nil || summary.Files != 1 || armed.Load() {
		t.Errorf("%+v, %v, and armed is %v", summary, err, armed.Load())
	}
}

func ignore(client.Entry) error { return nil }

func TestAClientLogsInOnce(t *testing.T) {
	equal := ones(t, 1)
	remote, o := serve(t, ones(t, 1).Path)
	var connections atomic.Int32
	remote.Host = cuttingProxy(t, remote.Host, new(atomic.Bool), &connections)
	c := client.New()
	defer c.Close()
	for range 2 {
		check.Must(t, c.List(t.Context(), remote, o, ignore))
		_, err := c.Verify(t.Context(), equal, remote, o)
		check.Must(t, err)
	}
	if n := connections.Load(); n != 1 {
		t.Errorf("a Client has made %d connections", n)
	}
	check.Must(t, client.List(t.Context(), remote, o, ignore))
	if n := connections.Load(); n != 2 {
		t.Errorf("a function has made %d connections", n-1)
	}
}

func TestAClientLendsNoLoginToOtherCredentials(t *testing.T) {
	remote, own := serve(t, t.TempDir())
	_, foreign := serve(t, t.TempDir())
	inMemory := func(o client.Options) client.Options {
		token, err := os.ReadFile(o.TokenFiles[0])
		check.Must(t, err)
		return client.Options{Credentials: client.Credentials{Tokens: []string{strings.TrimSpace(string(token))}}}
	}
	c := client.New()
	defer c.Close()
	check.Must(t, c.List(t.Context(), remote, inMemory(own), ignore))
	if err := c.List(t.Context(), remote, inMemory(foreign), ignore); !errors.Is(err, client.ErrRefused) {
		t.Errorf("another server's token gives %v", err)
	}
}

func TestAClientRunsJobsAtOnce(t *testing.T) {
	dest := t.TempDir()
	remote, o := serve(t, dest)
	source := ones(t, 1<<20)
	c := client.New()
	defer c.Close()
	var jobs sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		jobs.Go(func() {
			for _, round := range []string{"1", "2"} {
				summary, err := c.Sync(t.Context(), source, client.Location{Host: remote.Host, Path: name + round}, o)
				if err != nil || summary.BytesSent != 1<<20 {
					t.Errorf("%+v, %v", summary, err)
				}
			}
		})
	}
	jobs.Wait()
	wantNames(t, dest, "a1", "a2", "b1", "b2", "c1", "c2")
}
