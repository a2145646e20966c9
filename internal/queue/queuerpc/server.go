package queuerpc

import (
	"context"
	"io"
	"slices"

	"haul/internal/queue"
	"haul/internal/rpc"
)

// Register offers the methods of a service that is looked up at each call. If that fails, so does the call.
func Register(m *rpc.Mux, lookUp func() (queue.Service, error)) {
	rpc.HandleUpload(m, methodSubmit, func(ctx context.Context, s submission, list io.Reader) (submitted, error) {
		service, err := lookUp()
		if err != nil {
			return submitted{}, err
		}
		if !s.HasList {
			list = nil
		}
		r, isNew, err := service.Submit(ctx, queue.Submission{
			ID: s.ID, Name: s.Name, Command: s.Command, Source: s.Source, Dest: s.Dest,
			Task: s.Task, Secrets: s.Secrets, List: list, Patience: s.Patience,
		})
		return submitted{r, isNew}, err
	})
	handleRecords(m, methodList, lookUp, func(ctx context.Context, s queue.Service, _ struct{}, each func(queue.Record) error) error {
		return s.List(ctx, each)
	})
	handleRecords(m, methodFollow, lookUp, func(ctx context.Context, s queue.Service, q jobRequest, each func(queue.Record) error) error {
		return s.Follow(ctx, q.ID, each)
	})
	handleRecord(m, methodShow, lookUp, func(ctx context.Context, s queue.Service, q jobRequest) (queue.Record, error) {
		return s.Show(ctx, q.ID)
	})
	handleRecord(m, methodCancel, lookUp, func(ctx context.Context, s queue.Service, q jobRequest) (queue.Record, error) {
		return s.Cancel(ctx, q.ID)
	})
	handleRecord(m, methodRetry, lookUp, func(ctx context.Context, s queue.Service, q retryRequest) (queue.Record, error) {
		return s.Retry(ctx, q.ID, q.Secrets)
	})
	rpc.Handle(m, methodFetch, func(ctx context.Context, q fetchRequest, answer func([]byte) error) error {
		service, err := lookUp()
		if err != nil {
			return err
		}
		return service.Fetch(ctx, q.ID, q.File, pieceWriter(answer))
	})
}

// handleRecords adds a method that answers with any number of records.
func handleRecords[Q any](m *rpc.Mux, method string, lookUp func() (queue.Service, error),
	do func(ctx context.Context, s queue.Service, request Q, each func(queue.Record) error) error) {
	rpc.Handle(m, method, func(ctx context.Context, request Q, answer func(queue.Record) error) error {
		service, err := lookUp()
		if err != nil {
			return err
		}
		return do(ctx, service, request, answer)
	})
}

// handleRecord adds a method that answers with one record.
func handleRecord[Q any](m *rpc.Mux, method string, lookUp func() (queue.Service, error), do func(context.Context, queue.Service, Q) (queue.Record, error)) {
	handleRecords(m, method, lookUp, func(ctx context.Context, s queue.Service, request Q, answer func(queue.Record) error) error {
		r, err := do(ctx, s, request)
		if err != nil {
			return err
		}
		return answer(r)
	})
}

// pieceWriter sends what is written to it in pieces that fit a frame.
type pieceWriter func([]byte) error

func (send pieceWriter) Write(p []byte) (written int, _ error) {
	for piece := range slices.Chunk(p, rpc.PieceSize) {
		if err := send(piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}
