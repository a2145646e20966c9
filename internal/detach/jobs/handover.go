package jobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"os"
	"slices"
	"time"

	"haul/internal/auth"
	"haul/internal/detach"
	"haul/internal/detach/background"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/run"
)

// handOver gives the job to one of its servers, or else to this host.
func (s *submission) handOver(ctx context.Context) (Submitted, error) {
	secrets, err := s.secrets.Encode()
	if err != nil {
		return Submitted{}, err
	}
	var whyHere []string
	if j := s.task.Job; j != nil && j.Sources[0].IsHaulURL() && j.Dest.IsHaulURL() {
		ends := []run.Side{run.AtSource, run.AtDest}
		if obstacle := s.obstacleToServers(); obstacle != nil {
			ends, whyHere = nil, []string{job.AsError(s.Names.Apply(obstacle)).Cause}
		}
		for _, end := range ends {
			submitted, refusal, err := s.handToServer(ctx, end, secrets)
			if refusal == nil {
				return submitted, err
			}
			whyHere = append(whyHere, endOf(j, end).At("").String()+" does not take it: "+job.AsError(refusal).Error())
		}
	}
	submitted, err := s.handToHost(ctx, secrets)
	submitted.WhyHere = slices.Compact(whyHere)
	return submitted, err
}

// obstacleToServers returns why a job between two servers cannot be offered to either, or nil.
func (s *submission) obstacleToServers() error {
	j := s.task.Job
	switch {
	case j.Relay:
		return run.Usage("{Relay} sends the data through this host", "")
	case s.task.OnHost.Log != "":
		return run.Usage("{LogFile} is written on this host", "")
	case len(s.tooOld) > 0:
		return run.Usage("the haul at {0} is too old to give a job its own credential", "", s.tooOld[0].String())
	case len(s.secrets) < 2 && s.login.CAFile != "":
		return run.Usage("an anonymous end is verified by {CAFile}, which only this host has", "")
	}
	return nil
}

// handToServer offers the job to the server at one end. It returns a refusal if that server has surely not taken it.
func (s *submission) handToServer(ctx context.Context, end run.Side, secrets []byte) (submitted Submitted, refusal, err error) {
	j := *s.task.Job
	j.RDMADevice = "" // It names a device of this host, which carries none of the data.
	at, other := endOf(&j, end).At(""), endOf(&j, !end).At("")
	if _, isIssued := s.serverKey(end); !isIssued {
		return submitted, job.Usage("an anonymous login has no jobs", ""), nil
	}
	t := *s.task
	t.Job, t.OnHost, t.OnServer = &j, nil, &detach.OnServer{IsDest: end == run.AtDest, PeerAddresses: s.addressesOf(ctx, other)}
	s.seal(&t)
	offer, err := s.queueSubmission(&t, secrets)
	if err != nil {
		return submitted, nil, err
	}
	// The receipt comes first, so that no job runs which this host has forgotten.
	receipt := s.remember(Job{queue.Record{ID: s.id, Name: s.Name, Submitted: time.Now()}, at}, offer.Task)
	mayHaveIt := false
	err = run.Repeat(ctx, run.Job{RetryFor: time.Minute}, func() error { // With the same id, it is the same job.
		return s.use(ctx, place{at: at, login: s.login.Credentials}, func(service queue.Service) (err error) {
			offer.List = s.list.reader()
			submitted.Record, submitted.IsNew, err = service.Submit(ctx, offer)
			if err == nil {
				return nil
			}
			// The error may be about this connection, or about the server's own to the other end. Only the server can tell.
			_, showErr := service.Show(ctx, s.id)
			mayHaveIt = showErr == nil || run.IsConnectionLoss(showErr) || ctx.Err() != nil
			if !mayHaveIt {
				refusal = err
				return nil
			}
			return err
		})
	})
	if err != nil && !mayHaveIt && ctx.Err() == nil {
		refusal = err
	}
	submitted.At, submitted.IsNew = at, submitted.ID == s.id
	if !submitted.IsNew && !mayHaveIt {
		receipt.remove()
	}
	if refusal == nil && err == nil && !submitted.IsNew { // Another submission of that name has just come first.
		s.remember(submitted.Job, nil)
	}
	return submitted, refusal, err
}

// addressesOf returns the addresses at which another server may reach one, the likeliest first.
func (s *submission) addressesOf(ctx context.Context, server run.Location) []string {
	conn, err := s.run().Manage(ctx, server, s.login)
	if err != nil {
		return []string{server.Host}
	}
	defer conn.Close()
	return conn.Addresses
}

// remember writes the receipt of a job on a server. The task may be nil.
func (s *submission) remember(j Job, task []byte) *receipt {
	here := s.task.OnHost
	r := &receipt{ID: j.ID, Name: j.Name, At: j.At, Submitted: j.Submitted, Logins: here.Logins, FailedList: here.FailedList, Manifest: here.Manifest}
	if task != nil {
		sum := sha256.Sum256(task)
		r.TaskSum = sum[:]
	}
	if err := r.save(); err != nil {
		s.notice("this host cannot remember where the job runs, so name its server to ask about it: " + err.Error())
	}
	return r
}

func (s *submission) queueSubmission(t *detach.Task, secrets []byte) (offer queue.Submission, err error) {
	offer = queue.Submission{ID: s.id, Name: s.Name, Secrets: secrets, List: s.list.reader(), Patience: s.Patience}
	offer.Command, offer.Source, offer.Dest = t.Describe()
	offer.Task, err = t.Encode()
	return offer, err
}

// handToHost puts the job in the user's own queue, and has the background process run it.
func (s *submission) handToHost(ctx context.Context, secrets []byte) (submitted Submitted, err error) {
	host, err := s.openHost()
	if err != nil {
		return submitted, err
	}
	if host.SettingsErr != nil {
		return submitted, host.SettingsErr
	}
	if _, err := s.program(); err != nil && !s.StartsNothing && !host.IsRunning() {
		return submitted, err
	}
	if len(s.tooOld) > 0 {
		s.task.OnHost.Logins.TokenFiles = withDefaultTokenFiles(s.task.OnHost.Logins.TokenFiles)
	}
	offer, err := s.queueSubmission(s.task, secrets)
	if err == nil {
		err = s.checkUnattended(ctx, offer)
	}
	if err != nil {
		return submitted, err
	}
	offer.IsPinned, offer.Notify = true, host.Settings.Notify
	submitted.Record, submitted.IsNew, err = host.Submit(ctx, offer)
	if err != nil {
		return submitted, err
	}
	if err := s.wake(context.WithoutCancel(ctx)); err != nil {
		_, _ = host.Cancel(ctx, s.id) // The user is told that it has failed, so it must not run later.
		return Submitted{}, err
	}
	if caveat := background.Caveat(ctx); caveat != "" {
		s.notice(caveat)
	}
	return submitted, nil
}

// withDefaultTokenFiles names the files that a login without any would read, since the background process may have another configuration directory.
func withDefaultTokenFiles(named []string) []string {
	file, err := auth.DefaultTokenFile()
	if len(named) > 0 || err != nil {
		return named
	}
	return slices.DeleteFunc([]string{auth.AddedFile(file), file}, func(file string) bool {
		tokens, _ := auth.LoadTokens([]string{file}, nil)
		return len(tokens) == 0
	})
}

// checkUnattended logs in as the background process will: without the user, and without what the environment holds.
func (s *submission) checkUnattended(ctx context.Context, offer queue.Submission) error {
	if j := s.task.Job; j != nil && os.Getenv("NETRC") != "" && s.login.PasswordFile == "" && (j.Sources[0].IsForeign() || j.Dest.IsForeign()) {
		return run.Usage("a detached job does not read the file that NETRC names", "put the login in ~/.netrc, or use {PasswordFile}")
	}
	err := detach.NewHostExecutor(s.Backends, s.Names).Accept(ctx, &offer)
	if errors.Is(err, job.ErrRefused) && (len(s.tooOld) > 0 || len(s.secrets) < 2) {
		failure := job.AsError(err)
		at, _ := run.ParseLocation(failure.Path)
		return needsLoginFile(at, failure.Cause)
	}
	return explainShell(err)
}
