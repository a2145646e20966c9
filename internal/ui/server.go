package ui

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/server"
)

func newTable(w io.Writer, heading string) *tabwriter.Writer {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, heading)
	return table
}

// PrintTokens shows a server's tokens.
func PrintTokens(w io.Writer, tokens []server.Token, asJSON bool) {
	if asJSON {
		for _, token := range tokens {
			_, _ = w.Write(jsonLine(struct {
				Type string `json:"type"`
				server.Token
			}{"token", token}))
		}
		return
	}
	table := newTable(w, "ID\tUSER\tPATH\tRIGHTS\tEXPIRES\tNOTE")
	for _, t := range tokens {
		expires := "never"
		if !t.Expires.IsZero() {
			expires = t.Expires.Format(time.RFC3339)
			if t.Expires.Before(time.Now()) {
				expires = "expired"
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", job.Printable(t.ID), job.Printable(t.User), job.Printable("/"+t.Path), job.Printable(t.Rights), expires, job.Printable(noteOf(t)))
	}
	_ = table.Flush()
}

// noteOf adds to a token's own note where it comes from.
func noteOf(t server.Token) string {
	var origin string
	switch {
	case t.Job != "":
		origin = "(of job " + t.Job + ")"
	case t.Parent != "":
		origin = "(from " + t.Parent + ")"
	}
	return cmp.Or(strings.TrimSpace(t.Note+" "+origin), "-")
}

// PrintStatus shows what a server is doing.
func PrintStatus(w io.Writer, s server.Status, asJSON bool) {
	if asJSON {
		_, _ = w.Write(jsonLine(struct {
			Type string `json:"type"`
			server.Status
		}{"status", s}))
		return
	}
	age := func(t time.Time) time.Duration { return time.Since(t).Round(time.Second) }
	state := "Listening"
	if s.Draining {
		state = "Draining"
	}
	fmt.Fprintf(w, "%s on %s for %v: %s, %s, %d waiting\n", state, s.Listen, age(s.Started), english.Plural(len(s.Jobs), "job", ""), english.Plural(s.Sessions, "session", ""), s.Waiting)
	if q := s.Queue; q != nil && q.Running+q.Queued+q.Waiting > 0 {
		fmt.Fprintf(w, "Queue: %d running, %d queued, %d waiting\n", q.Running, q.Queued, q.Waiting)
	}
	if len(s.Jobs) > 0 {
		table := newTable(w, "\nUSER\tCLIENT\tPROTOCOL\tACTION\tSENT\tTIME\tWORKER\tPATH")
		for _, j := range s.Jobs {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%v\t%d\t%s\n", j.User, j.Client, j.Protocol, job.Printable(j.Action), humanize.IBytes(uint64(j.BytesSent)), age(j.Started), j.Worker, j.Path)
		}
		_ = table.Flush()
	}
	if len(s.Clients) > 0 {
		table := newTable(w, "\nSESSION\tUSER\tCLIENT\tTIME\tLOGIN")
		for _, c := range s.Clients {
			login := strings.TrimSpace(c.Login + " " + c.TokenID)
			if c.Job != "" {
				login = "job " + c.Job
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%v\t%s\n", c.ID, c.User, c.Client, age(c.Started), job.Printable(login))
		}
		_ = table.Flush()
	}
	if len(s.Workers) > 0 {
		table := newTable(w, "\nWORKER\tUSER\tSESSIONS\tAGE\tREGISTERED")
		for _, k := range s.Workers {
			fmt.Fprintf(table, "%d\t%s\t%d\t%v\t%s\n", k.PID, k.User, k.Sessions, age(k.Started), humanize.IBytes(uint64(k.RegisteredBytes)))
		}
		_ = table.Flush()
	}
}
