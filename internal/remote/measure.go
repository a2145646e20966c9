package remote

import (
	"context"
	"time"

	"haul/internal/engine"
	"haul/internal/host"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
)

// maxStorageTime bounds what one request can ask of the server's storage.
const maxStorageTime = 10 * time.Minute

func measurement(m wire.Measure) *wire.Request {
	return &wire.Request{Spec: job.Spec{Operands: []job.Operand{{Name: memoryName}}}, Measure: &m}
}

// MeasureLink runs a job from memory to memory until watch returns. It ignores j.Spec.
// A rate other than 0 limits the job to so many bytes a second. It runs the session to its end.
func MeasureLink(ctx context.Context, j engine.Job, push bool, rate int64, watch func(context.Context) error) error {
	request := measurement(wire.Measure{Kind: wire.MeasureLink, BlockSize: j.BlockSize})
	request.Push, request.Spec.BytesPerSecond, j.Spec = push, rate, &request.Spec
	return ask(ctx, j.Session, request, nil, func(ctx context.Context) error {
		defer goWait(func() { runInMemory(ctx, j, push) })()
		j.Session.End(watch(ctx))
		return nil
	})
}

func runInMemory(ctx context.Context, j engine.Job, sending bool) {
	if sending {
		engine.Send(ctx, j, newNoise())
	} else {
		engine.Receive(ctx, j, engine.Destination{FS: sink{}, Publisher: engine.NewPlain})
	}
}

// Measure has the server measure its storage in a directory, or describe its host.
// It runs the session to its end.
func Measure(ctx context.Context, s *session.Session, m wire.Measure, dir string) (*wire.Measured, error) {
	request := measurement(m)
	request.Spec.Dest = dir
	return askFor(ctx, s, request, nil, func(m *wire.Message) *wire.Measured { return m.Measured })
}

func (site *Site) measureLink(ctx context.Context, s *session.Session, r *wire.Request) error {
	s.ExpectHangUp()
	runInMemory(ctx, engine.Job{Spec: &r.Spec, Session: s, Pool: site.Pool, Throttle: site.Throttle, BlockSize: r.Measure.BlockSize}, !r.Push)
	return nil
}

func (site *Site) describeHost(_ context.Context, s *session.Session, _ *wire.Request) error {
	reply(s, func() (*wire.Message, error) {
		return &wire.Message{Measured: &wire.Measured{Host: host.Inspect(site.RDMA, site.RDMAMarking, s.LocalAddr())}}, nil
	})
	return nil
}

func (site *Site) measureStorage(ctx context.Context, s *session.Session, r *wire.Request) error {
	measurer := site.export.Optional().Measurer
	if measurer == nil {
		return storage.Unsupported("measuring")
	}
	reply(s, func() (*wire.Message, error) {
		speed, err := measurer.MeasureStorage(ctx, r.Spec.Dest, min(r.Measure.Duration, maxStorageTime), site.Pool)
		answer := &wire.Measured{Write: speed.Write, Read: speed.Read}
		if s.PeerHas(wire.FeatureStorageMethod) {
			m := speed.Method
			answer.Method = &wire.StorageMethod{Write: string(m.Write), Read: string(m.Read), Request: m.Request, InFlight: m.InFlight}
		}
		return &wire.Message{Measured: answer}, err
	})
	return nil
}

// SpeedOf returns what a server's answer says of its storage.
func SpeedOf(answer *wire.Measured) storage.Speed {
	speed := storage.Speed{Write: answer.Write, Read: answer.Read}
	if m := answer.Method; m != nil {
		speed.Method = storage.Method{Write: storage.Route(m.Write), Read: storage.Route(m.Read), Request: m.Request, InFlight: m.InFlight}
	}
	return speed
}
