package door

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"time"

	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/takeover"
	"haul/internal/worker"
)

// knownResults are the codes that an audit record or a metric may name.
var knownResults = []job.Code{job.ErrUsage, job.ErrConnection, job.ErrRefused, job.ErrNoSource, job.ErrDiffers}

// activity is a job that runs.
type activity struct {
	access.Activity
	conn  *clientConn
	began time.Time
	done  chan struct{}
	// The door's mu guards bytes.
	bytes int64
}

// begin notes a job. One that receives may proceed once the user's other jobs for its destination have shown that they live, or have ended.
func (w *workerConn) begin(b *worker.Began) {
	d := w.door
	d.mu.Lock()
	defer d.mu.Unlock()
	a := &activity{Activity: b.Activity, conn: w.clients[b.Session], began: time.Now(), done: make(chan struct{})}
	if a.conn == nil {
		return
	}
	var older []*activity
	for other := range d.workers {
		for _, old := range other.jobs {
			if a.Receiving && old.Receiving && other.user == w.user && old.Path == a.Path {
				older = append(older, old)
			}
		}
	}
	w.jobs[b.ID] = a
	if a.Receiving {
		d.tasks.Go(func() {
			for _, old := range older {
				d.oldJob(old).EvictIfSilent(a.began)
			}
			w.send(&worker.Order{Proceed: b.ID})
		})
	}
}

func (d *door) oldJob(a *activity) takeover.OldJob {
	cc := a.conn
	return takeover.OldJob{
		Silence: func() time.Duration { return d.silence(cc) }, RTT: cc.rtt,
		End: func(why error) { cc.end(job.AsError(why)) }, IsEnding: cc.ended.Load, Done: a.done,
	}
}

// end forgets a job, and writes its audit record.
func (w *workerConn) end(e *worker.Ended) {
	d := w.door
	d.mu.Lock()
	a := w.jobs[e.ID]
	if a == nil {
		d.mu.Unlock()
		return
	}
	delete(w.jobs, e.ID)
	d.metrics.advance(a, e.Summary.BytesSent)
	moved := a.bytes
	d.mu.Unlock()
	close(a.done)
	if e.Unpaired && e.Error != nil {
		d.log.Info("did not meet the other server; the client may try the other way", "client", a.conn.client.RemoteAddr().String(),
			"user", a.conn.user, "path", job.Printable(a.Path), "cause", job.Printable(e.Error.Cause))
		return
	}
	if e.Error == errWorkerLost {
		e.Summary.BytesSent = moved
	}
	d.writeAudit(a, e)
}

func (d *door) writeAudit(a *activity, e *worker.Ended) {
	cc, level, result := a.conn, slog.LevelInfo, "ok"
	record := []slog.Attr{slog.String("user", cc.user), slog.String("login", cc.by)}
	if cc.issued != nil {
		record = append(record, slog.String("token_id", cc.issued.ID()))
	}
	if cc.isJobCredential() {
		record = append(record, slog.String("job", cc.derived.Job))
	}
	if e.Unconfirmed {
		result = "unconfirmed"
	} else if e.Error != nil {
		// The code may be the client's, so only known ones become a result.
		level, result = slog.LevelWarn, string(job.ErrFailed)
		if slices.Contains(knownResults, e.Error.Code) {
			result = string(e.Error.Code)
		}
	} else if e.Summary.Failed > 0 {
		level, result = slog.LevelWarn, string(job.ErrPartial)
	} else if e.Summary.Differing > 0 {
		result = string(job.ErrDiffers)
	}
	record = append(record,
		slog.String("client", cc.client.RemoteAddr().String()), slog.String("protocol", cc.protocol),
		slog.String("action", a.Action), slog.String("path", job.Printable(a.Path)),
		slog.Int64("files", e.Summary.Files), slog.Int64("failed", e.Summary.Failed), slog.Int64("deleted", e.Summary.Deleted),
		slog.Int64("bytes", e.Summary.Bytes), slog.Int64("bytes_sent", e.Summary.BytesSent),
		slog.Float64("seconds", time.Since(a.began).Round(time.Millisecond).Seconds()), slog.String("result", result))
	if e.Error != nil {
		record = append(record, slog.String("cause", job.Printable(e.Error.Cause)))
	}
	d.metrics.jobs.WithLabelValues(cc.protocol, result).Inc()
	d.logAudit(level, record...)
}

// logAudit writes an audit record to the log, and to the audit file if there is one.
func (d *door) logAudit(level slog.Level, record ...slog.Attr) {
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

// close closes the file after a second, which leaves time for a record that is being written.
func (a *auditLog) close() {
	if a != nil {
		time.AfterFunc(time.Second, func() { a.file.Close() })
	}
}
