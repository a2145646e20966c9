package spill

import "sync"

// Queue holds any number of paths until they are taken. The zero value is ready, and it is safe for concurrent use.
type Queue struct {
	mu    sync.Mutex
	paths Log
	// next is the offset of the first path that has not been taken.
	next int64
}

// Close releases the queue.
func (q *Queue) Close() { q.paths.Close() }

// Add appends a path.
func (q *Queue) Add(path string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, err := q.paths.Append([]byte(path))
	return err
}

// Drain takes batches of up to limit paths until none is left, and so also those that are added meanwhile.
func (q *Queue) Drain(limit int, visit func(batch []string) error) error {
	for {
		batch, err := q.take(limit)
		if len(batch) == 0 || err != nil {
			return err
		}
		if err := visit(batch); err != nil {
			return err
		}
	}
}

func (q *Queue) take(limit int) (batch []string, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(batch) < limit && q.next < q.paths.End() {
		record, next, err := q.paths.At(q.next)
		if err != nil {
			return nil, err
		}
		batch, q.next = append(batch, string(record)), next
	}
	return batch, nil
}
