package transport_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"haul/internal/auth"
	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/transport/tcp"
	"haul/pipeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// overTCP returns a lane's two ends, or the server's reason for refusing it.
func overTCP(t *testing.T, clientSecret, serverSecret byte, clearData bool) (client, server transport.Lane, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	defer listener.Close()
	clientTLS, _, err := auth.LaneTLS([32]byte{clientSecret})
	check.Must(t, err)
	_, serverTLS, err := auth.LaneTLS([32]byte{serverSecret})
	check.Must(t, err)
	dialled, _, err := tcp.Dial(t.Context(), listener.Addr().String())
	check.Must(t, err)
	accepted, err := listener.AcceptTCP()
	check.Must(t, err)
	var opening errgroup.Group
	opening.Go(func() (err error) {
		client, err = tcp.Open(t.Context(), &tcp.Conn{TCPConn: dialled}, clientTLS, 42, clearData)
		return err
	})
	server, id, err := tcp.Accept(t.Context(), &tcp.Conn{TCPConn: accepted}, serverTLS, clearData)
	if openErr := opening.Wait(); err == nil && (openErr != nil || id != 42) {
		t.Fatalf("lane %d: %v", id, openErr)
	}
	return client, server, err
}

// eachLane runs a test for every kind of lane, in each direction.
func eachLane(t *testing.T, test func(t *testing.T, from, to transport.Lane, out, in *pipeline.Ring)) {
	for _, kind := range []string{"pipe", "tls", "clear"} {
		for _, direction := range []string{"up", "down"} {
			t.Run(kind+"/"+direction, func(t *testing.T) {
				from, to := transport.Pipe()
				pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
				check.Must(t, err)
				defer pool.Close()
				if kind != "pipe" {
					from, to, err = overTCP(t, 1, 1, kind == "clear")
					check.Must(t, err)
				}
				if direction == "down" {
					from, to = to, from
				}
				defer from.Close()
				defer to.Close()
				var rings [2]*pipeline.Ring
				for i := range rings {
					rings[i], err = pool.NewRing(context.Background(), pipeline.Marks{Low: 1, High: 2})
					check.Must(t, err)
					defer rings[i].Close()
				}
				test(t, from, to, rings[0], rings[1])
			})
		}
	}
}

func TestBlocksArriveWhole(t *testing.T) {
	sizes := []int{1, 16 << 10, 16<<10 + 1, pipeline.BodySize, 7, pipeline.BodySize}
	data := make([]byte, pipeline.BodySize+len(sizes))
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	eachLane(t, func(t *testing.T, from, to transport.Lane, out, in *pipeline.Ring) {
		var sending, receiving errgroup.Group
		receiving.Go(func() error { return to.Receive(in) })
		sending.Go(func() (err error) {
			for i := 0; i < len(sizes) && err == nil; i++ {
				slot, _ := out.Take()
				slot.Len = copy(slot.Body(), data[i:i+sizes[i]])
				err = from.Send(slot)
			}
			return err
		})
		var total int64
		for i, size := range sizes {
			slot, err := in.Next()
			check.Must(t, err)
			if !bytes.Equal(slot.Body()[:slot.Len], data[i:i+size]) {
				t.Errorf("block %d arrived wrong, with %d of %d bytes", i, slot.Len, size)
			}
			total += int64(size)
			slot.Release()
		}
		check.Must(t, sending.Wait())
		if to.Received() < total {
			t.Errorf("%d bytes are counted of %d", to.Received(), total)
		}
		to.Close()
		if receiving.Wait() == nil {
			t.Error("Receive ended without an error")
		}
	})
}

func TestCloseEndsASendThatNobodyReads(t *testing.T) {
	eachLane(t, func(t *testing.T, from, _ transport.Lane, out, _ *pipeline.Ring) {
		var sending errgroup.Group
		sending.Go(func() (err error) {
			for err == nil {
				slot, _ := out.Take() // blocks for good if Send keeps a slot
				slot.Len = pipeline.BodySize
				err = from.Send(slot)
			}
			return err
		})
		from.Close()
		if sending.Wait() == nil {
			t.Error("Send went on after Close")
		}
	})
}

func TestALaneNeedsItsSessionsSecret(t *testing.T) {
	if client, _, err := overTCP(t, 1, 2, false); err == nil || client != nil {
		t.Fatalf("a lane with another secret was opened: %v", err)
	}
}
