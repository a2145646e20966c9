package queuerpc

import (
	"context"
	"io"

	"haul/internal/queue"
	"haul/internal/rpc"
)

// Client is the queue at the other end of a connection. Its records come from there, and their texts may hold any bytes.
// Its calls take turns, so a function that is given to one must not make another.
type Client struct{ conn *rpc.Conn }

var _ queue.Service = (*Client)(nil)

// NewClient returns the queue behind a connection, which stays the caller's to close.
func NewClient(conn *rpc.Conn) *Client { return &Client{conn} }

// Submit implements queue.Service.
func (c *Client) Submit(ctx context.Context, s queue.Submission) (queue.Record, bool, error) {
	request := submission{
		ID: s.ID, Name: s.Name, Command: s.Command, Source: s.Source, Dest: s.Dest,
		Task: s.Task, Secrets: s.Secrets, HasList: s.List != nil, Patience: s.Patience,
	}
	answer, err := rpc.Upload[submission, submitted](ctx, c.conn, methodSubmit, request, s.List)
	return answer.Job, answer.IsNew, err
}

// List implements queue.Service.
func (c *Client) List(ctx context.Context, each func(queue.Record) error) error {
	return rpc.Stream(ctx, c.conn, methodList, struct{}{}, each)
}

// Show implements queue.Service.
func (c *Client) Show(ctx context.Context, id string) (queue.Record, error) {
	return rpc.Call[jobRequest, queue.Record](ctx, c.conn, methodShow, jobRequest{id})
}

// Follow implements queue.Service.
func (c *Client) Follow(ctx context.Context, id string, each func(queue.Record) error) error {
	return rpc.Stream(ctx, c.conn, methodFollow, jobRequest{id}, each)
}

// Cancel implements queue.Service.
func (c *Client) Cancel(ctx context.Context, id string) (queue.Record, error) {
	return rpc.Call[jobRequest, queue.Record](ctx, c.conn, methodCancel, jobRequest{id})
}

// Retry implements queue.Service.
func (c *Client) Retry(ctx context.Context, id string, secrets []byte) (queue.Record, error) {
	return rpc.Call[retryRequest, queue.Record](ctx, c.conn, methodRetry, retryRequest{id, secrets})
}

// Fetch implements queue.Service.
func (c *Client) Fetch(ctx context.Context, id string, file queue.File, w io.Writer) error {
	return rpc.Stream(ctx, c.conn, methodFetch, fetchRequest{id, file}, func(piece []byte) error {
		_, err := w.Write(piece)
		return err
	})
}
