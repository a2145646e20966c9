package door

import (
	"log/slog"

	"haul/internal/job"
	"haul/internal/queue"
)

// auditFields says who has made a request.
func (cc *clientConn) auditFields() []slog.Attr {
	fields := []slog.Attr{slog.String("login", cc.by)}
	if cc.issued != nil {
		fields = append(fields, slog.String("token_id", cc.issued.ID()))
	}
	return append(fields, slog.String("client", cc.client.RemoteAddr().String()))
}

// noteChange counts and records what the queue does with a job. guardedJobs records what clients ask for.
func (d *door) noteChange(c queue.Change) {
	switch state := c.Record.State; {
	case c.From == "":
		d.metrics.submitted.Inc()
	case state == queue.Running:
		d.auditJob("start", c.Record)
	case state.HasEnded():
		d.metrics.ended.WithLabelValues(string(state)).Inc()
		d.auditJob("end", c.Record)
	case !c.From.HasEnded():
		d.auditJob("wait", c.Record)
	}
}

func (d *door) auditJob(action string, r queue.Record, asker ...slog.Attr) {
	record := append([]slog.Attr{slog.String("user", r.User)}, asker...)
	record = append(record, slog.String("action", "job "+action), slog.String("job_id", r.ID))
	if r.Name != "" {
		record = append(record, slog.String("job_name", job.Printable(r.Name)))
	}
	record = append(record,
		slog.String("source", job.Printable(r.Source)), slog.String("dest", job.Printable(r.Dest)), slog.String("state", string(r.State)),
		slog.Int64("files", r.Summary.Files), slog.Int64("failed", r.Summary.Failed), slog.Int64("bytes", r.Summary.Bytes))
	if r.Error != nil {
		record = append(record, slog.String("cause", job.Printable(r.Error.Cause)))
	} else if action == "wait" {
		record = append(record, slog.String("cause", job.Printable("waiting for "+r.WaitingFor)))
	}
	level := slog.LevelInfo
	if r.State == queue.Failed || r.State == queue.Partial {
		level = slog.LevelWarn
	}
	d.logAudit(level, record...)
}
