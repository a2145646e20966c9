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

// MeasureLink runs a job from memory to memory while watch runs, and so takes the
// session to its end. It sets the job's spec. A rate, unless 0, caps its bytes a second.
func MeasureLink(ctx context.Context, j engine.Job, push bool, rate int64, watch func(context.Context) error) error {
	request := measurement(wire.Measure{Kind: wire.MeasureLink, BlockSize: j.BlockSize})
	request.Push, request.Spec.BytesPerSecond, j.Spec = push, rate, &request.Spec
	return j.Session.Run(ctx, func(ctx context.Context) error {
		if err := j.Session.SendFirst(&wire.Message{Request: request}); err != nil {
			return err
		}
		defer beside(func() { stream(ctx, j, push) })()
		j.Session.End(watch(ctx))
		return nil
	})
}

func stream(ctx context.Context, j engine.Job, sending bool) {
	if sending {
		engine.Send(ctx, j, newNoise())
	} else {
		engine.Receive(ctx, j, engine.Destination{FS: sink{}, Publisher: engine.NewPlain})
	}
}

// Measure has the server measure its storage in a directory, or describe its host.
// It runs the session to its end.
func Measure(ctx context.Context, s *session.Session, m wire.Measure, dir string) (answer *wire.Measured, err error) {
	request := measurement(m)
	request.Spec.Dest = dir
	err = s.Run(ctx, func(context.Context) error {
		err := s.SendFirst(&wire.Message{Request: request})
		for err == nil && answer == nil {
			var m *wire.Message
			if m, err = s.Receive(); err == nil {
				answer = m.Measured
			}
		}
		return err
	})
	return answer, err
}

func (site *Site) measure(ctx context.Context, j engine.Job, request *wire.Request) error {
	m, s := request.Measure, j.Session
	switch m.Kind {
	case wire.MeasureLink:
		j.BlockSize = m.BlockSize
		s.ExpectHangUp()
		stream(ctx, j, !request.Push)
		return nil
	case wire.MeasureHost:
		return answer(s, func() (*wire.Message, error) {
			return &wire.Message{Measured: &wire.Measured{Host: host.Inspect(site.RDMA, s.LocalAddr())}}, nil
		})
	case wire.MeasureStorage:
		measurer := site.export.Optional().Measurer
		if measurer == nil {
			return storage.Unsupported("measuring")
		}
		return answer(s, func() (*wire.Message, error) {
			speed, err := measurer.MeasureStorage(ctx, j.Spec.Dest, min(m.Duration, maxStorageTime))
			return &wire.Message{Measured: &wire.Measured{Write: speed.Write, Read: speed.Read}}, err
		})
	}
	return &job.Error{Code: job.ErrFailed, Cause: "the server does not know this measurement", Remedy: "update haul there"}
}
