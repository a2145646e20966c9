package door

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"time"

	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/worker"
)

const (
	// rivalPatience, beyond some round trips, is how long a job may miss its heartbeats before one for the same place takes over.
	rivalPatience = 1500 * time.Millisecond
	// rivalLimit ends the wait for one whose storage hangs.
	rivalLimit = 10 * time.Second
)

var results = []job.Code{job.ErrUsage, job.ErrConnection, job.ErrRefused, job.ErrNoSource, job.ErrDiffers}

var errTakenOver = &job.Error{Code: job.ErrConnection, Cause: "the connection was silent, and another job for the same place took over"}

// activity is a job that runs.
type activity struct {
	access.Activity
	guest *guest
	began time.Time
	done  chan struct{}
	// The door's mu guards bytes.
	bytes int64
}

func (l *link) begin(b *worker.Began) {
	d := l.door
	d.mu.Lock()
	defer d.mu.Unlock()
	a := &activity{Activity: b.Activity, guest: l.guests[b.Session], began: time.Now(), done: make(chan struct{})}
	if a.guest == nil {
		return
	}
	var rivals []*activity
	for other := range d.workers {
		for _, rival := range other.jobs {
			if a.Receiving && rival.Receiving && other.user == l.user && rival.Path == a.Path {
				rivals = append(rivals, rival)
			}
		}
	}
	if l.jobs[b.ID] = a; a.Receiving {
		d.tasks.Go(func() {
			for _, rival := range rivals {
				d.outlast(rival, a.began)
			}
			l.tell(&worker.Order{Proceed: b.ID})
		})
	}
}

// outlast returns once a job has been heard from since a time, or has let go of its staged
// files. It ends one whose client is silent, so that a rerun need not wait for a timeout.
func (d *door) outlast(rival *activity, since time.Time) {
	for waited := time.Since(since); waited < rivalLimit; waited = time.Since(since) {
		if silence := d.silence(rival.guest); silence < waited && !rival.guest.ended.Load() {
			return
		} else if silence > rivalPatience+3*rival.guest.rtt {
			rival.guest.end(errTakenOver)
		}
		select {
		case <-rival.done:
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (l *link) end(e *worker.Ended) {
	d := l.door
	d.mu.Lock()
	a := l.jobs[e.ID]
	if a == nil {
		d.mu.Unlock()
		return
	}
	delete(l.jobs, e.ID)
	d.metrics.advance(a, e.Summary.BytesSent)
	moved := a.bytes
	d.mu.Unlock()
	close(a.done)
	if e.Unpaired && e.Error != nil {
		d.log.Info("did not meet the other server; the client may try the other way", "client", a.guest.client.RemoteAddr().String(),
			"user", a.guest.user, "path", job.Printable(a.Path), "cause", job.Printable(e.Error.Cause))
		return
	}

	g, level, result := a.guest, slog.LevelInfo, "ok"
	record := []slog.Attr{slog.String("user", g.user), slog.String("login", g.by)}
	if g.issued != nil {
		record = append(record, slog.String("token_id", g.issued.ID()))
	}
	if e.Error == errWorkerLost {
		e.Summary.BytesSent = moved
	}
	if e.Error != nil {
		// A client's own failure may have any code.
		if level, result = slog.LevelWarn, string(job.ErrFailed); slices.Contains(results, e.Error.Code) {
			result = string(e.Error.Code)
		}
	} else if e.Summary.Failed > 0 {
		level, result = slog.LevelWarn, string(job.ErrPartial)
	} else if e.Summary.Differing > 0 {
		result = string(job.ErrDiffers)
	}
	record = append(record,
		slog.String("client", g.client.RemoteAddr().String()), slog.String("protocol", g.protocol),
		slog.String("action", a.Action), slog.String("path", job.Printable(a.Path)),
		slog.Int64("files", e.Summary.Files), slog.Int64("failed", e.Summary.Failed), slog.Int64("deleted", e.Summary.Deleted),
		slog.Int64("bytes", e.Summary.Bytes), slog.Int64("bytes_sent", e.Summary.BytesSent),
		slog.Float64("seconds", time.Since(a.began).Round(time.Millisecond).Seconds()), slog.String("result", result))
	if e.Error != nil {
		record = append(record, slog.String("cause", job.Printable(e.Error.Cause)))
	}
	d.metrics.jobs.WithLabelValues(g.protocol, result).Inc()
	d.log.LogAttrs(context.Background(), level, "audit", record...)
	if audit := d.audit.Load(); audit != nil {
		audit.LogAttrs(context.Background(), level, "audit", record...)
	}
}

// auditLog is a file that gets the audit records alone.
type auditLog struct {
	file *os.File
	*slog.Logger
}

// close leaves a record that is being written its time.
func (a *auditLog) close() {
	if a != nil {
		time.AfterFunc(time.Second, func() { a.file.Close() })
	}
}
