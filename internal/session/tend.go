package session

import (
	"context"
	"fmt"
	"time"

	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/negotiate"
)

const (
	tendEvery = 25 * time.Millisecond
	// redialPause holds a failed lane's place, so that a refusal is not hammered.
	redialPause = 500 * time.Millisecond
)

// openFirstLanes dials beside the login, so that both are ready together.
func (d *dialer) openFirstLanes(ctx context.Context, s *Session) {
	d.openingCtx, d.stopOpening = context.WithCancel(ctx)
	if d.Lanes == 0 {
		d.topUp(s, negotiate.InitialLanes(s.rtt))
	} else {
		d.topUp(s, d.Lanes)
	}
}

// tendLanes replaces lanes that die and adds those that the tuner asks for.
func (d *dialer) tendLanes(ctx context.Context, s *Session) {
	defer d.closeLanes()
	tuner := negotiate.NewTuner(s.rtt)
	ticker := time.NewTicker(tendEvery)
	defer ticker.Stop()
	for announced := NoLanes; ; {
		want := d.Lanes
		if want == 0 {
			want = tuner.Observe(s.tunerSample())
		}
		if want != announced {
			announced = want
			d.Tuned(fmt.Sprintf("using %d lanes", want))
		}
		d.topUp(s, want)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (d *dialer) topUp(s *Session, want int) {
	// A lane is attached before it stops counting as opening, so this order
	// may count it twice but cannot miss it.
	opening := int(d.opening.Load())
	open, _ := s.Lanes()
	for range want - opening - open {
		d.opening.Add(1)
		d.openers.Go(func() {
			defer d.opening.Add(-1)
			if err := d.openLane(s); err != nil {
				d.lastFailure.Store(&err)
				select {
				case <-d.openingCtx.Done():
				case <-time.After(redialPause):
				}
			}
		})
	}
}

func (d *dialer) openLane(s *Session) error {
	ctx, cancel := context.WithTimeout(d.openingCtx, connectLimit)
	defer cancel()
	socket, _, err := tcp.Dial(ctx, d.peer)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(socket, "%s %x\r\n", wire.LaneCommand, d.hello.Session); err != nil {
		socket.Close()
		return err
	}
	id := d.lastID.Add(1)
	conn := &tcp.Conn{TCPConn: socket, BeforeRead: func() error { return awaitGreeting(socket) }}
	lane, err := tcp.Open(ctx, conn, d.laneTLS, id, d.Clear)
	if err != nil {
		return err
	}
	s.Attach(id, lane)
	return nil
}

func (d *dialer) closeLanes() {
	d.stopOpening()
	d.openers.Wait()
}
