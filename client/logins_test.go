package client_test

import (
	"errors"
	"io"
	"net"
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

// cuttingProxy returns its address.
func cuttingProxy(t *testing.T, server string, armed *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.Must(t, err)
	var flows sync.WaitGroup
	t.Cleanup(func() { listener.Close(); flows.Wait() })
	flows.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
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
	remote.Host, o.DryRun = cuttingProxy(t, remote.Host, &armed), true // which opens no lanes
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
