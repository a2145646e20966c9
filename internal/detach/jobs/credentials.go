package jobs

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"os"
	"slices"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/detach"
	"haul/internal/job"
	"haul/internal/replicate"
	"haul/internal/run"
)

// leastLife is how long a job's credential lasts without being renewed, beyond the time for which its user has asked the job to wait.
const leastLife = 7 * 24 * time.Hour

// issuer gets the credentials for one job.
type issuer struct {
	*Client
	id   string
	life time.Duration
	// login is the user's own.
	login run.Caller
	list  *capturedList

	secrets detach.Secrets
	// tooOld has the servers that issue none.
	tooOld []run.Location
}

// issue gets a credential for each haul:// location of a task. After a failure none is left.
func (i *issuer) issue(ctx context.Context, t *detach.Task) (err error) {
	defer func() {
		if err != nil {
			i.release(ctx)
		}
	}()
	if t.Plan != nil {
		return i.issueForPlan(ctx, t)
	}
	if err := i.issueAt(ctx, t.Job, run.AtSource); err != nil {
		return err
	}
	return i.issueAt(ctx, t.Job, run.AtDest)
}

func endOf(j *run.Job, end run.Side) run.Location {
	if end == run.AtDest {
		return j.Dest
	}
	return j.Sources[0]
}

func (i *issuer) issueAt(ctx context.Context, j *run.Job, end run.Side) error {
	at, caller := endOf(j, end), i.login
	if !at.IsHaulURL() {
		return nil
	}
	caller.List = i.list.reader()
	literal := *i.run()
	literal.LiteralPaths = true
	token, err := literal.IssueCredential(ctx, *j, caller, end, i.id, i.life)
	return i.keep(detach.Credential{At: at.At(""), IsDest: end == run.AtDest, Token: token}, j.CredentialsAt(caller, end == run.AtDest), err)
}

func (i *issuer) issueForPlan(ctx context.Context, t *detach.Task) error {
	_, places, err := replicate.Inspect(t.Plan.File, i.planOptions(t))
	if err != nil {
		return err
	}
	for _, p := range slices.DeleteFunc(places, func(p replicate.Place) bool { return !p.At.IsHaulURL() }) {
		rights := access.Read // A copy is the source of further copies at its site.
		if !p.IsSource {
			rights |= access.Write
		}
		if p.Deletes {
			rights |= access.Delete
		}
		token, err := i.run().IssueTreeCredential(ctx, p.At, p.Caller, rights, i.id, i.life, p.LinkDest...)
		if err := i.keep(detach.Credential{At: p.At, Token: token}, p.Caller.Credentials, err); err != nil {
			return err
		}
	}
	return nil
}

// keep takes a server's answer to a user who has logged in with own. At a server that issues no credentials, that login must be in a file.
func (i *issuer) keep(c detach.Credential, own auth.Credentials, err error) error {
	switch {
	case err == nil && c.Token != "":
		i.secrets = append(i.secrets, c)
	case err == nil:
	case job.AsError(err).Topic != job.TooOld:
		return err
	case own.CertFile+own.PasswordFile == "" && len(own.TokenFiles) == 0 && (len(own.Tokens) > 0 || own.Password != "" && c.At.User != ""):
		return needsLoginFile(c.At, "the haul there is too old to give the job a credential of its own")
	default:
		i.tooOld = append(i.tooOld, c.At)
	}
	return nil
}

func needsLoginFile(at run.Location, why string) error {
	return &job.SettingError{
		Code: job.ErrUsage, Path: at.At("").String(), Cause: "a detached job could not log in, since haul stores none of your own secrets: {0}",
		Remedy: "put the token or the password in a file, and name that with {TokenFiles} or {PasswordFile}", Args: []string{why},
	}
}

// release ends the credentials of a job that is not going to run. It also works after ctx has ended. One that it cannot end lapses.
func (i *issuer) release(ctx context.Context) {
	const limit = 5 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	for _, c := range i.secrets {
		_ = i.run().EndCredential(ctx, c.At, c.Token)
	}
	i.secrets = nil
}

// serverKey returns the fingerprint of the server that has issued the credential for one end.
func (i *issuer) serverKey(end run.Side) (key [32]byte, isIssued bool) {
	for _, c := range i.secrets {
		if token, err := auth.ParseToken(c.Token); err == nil && c.IsDest == (end == run.AtDest) {
			return token.Fingerprint, true
		}
	}
	return key, false
}

// A retry makes new credentials from the task that the server has kept. A server that changed the task would get them for other paths
// at the other server. So the task is sealed with the user's token for that other server, which the one that keeps it does not know.

// sealsOf returns the task's seal under each of the user's tokens that isFit accepts.
func sealsOf(t *detach.Task, login auth.Credentials, isFit func(serverKey [32]byte) bool) (seals [][]byte) {
	bare := *t
	bare.OnServer = &detach.OnServer{IsDest: t.OnServer.IsDest, PeerAddresses: t.OnServer.PeerAddresses}
	encoded, err := bare.Encode()
	files := slices.DeleteFunc(slices.Clone(login.TokenFiles), func(file string) bool { // A pipe has been read already.
		info, err := os.Stat(file)
		return err != nil || !info.Mode().IsRegular()
	})
	tokens, loadErr := auth.LoadTokens(files, login.Tokens)
	if errors.Join(err, loadErr) != nil {
		return nil
	}
	for _, token := range tokens {
		if isFit(token.Fingerprint) {
			mac := hmac.New(sha256.New, token.Secret[:])
			mac.Write([]byte("haul task seal\x00"))
			mac.Write(encoded)
			seals = append(seals, mac.Sum(nil))
		}
	}
	return seals
}

// seal seals a task for a server, if the user has a token for its other end.
func (i *issuer) seal(t *detach.Task) {
	other, _ := i.serverKey(run.Side(!t.OnServer.IsDest))
	if seals := sealsOf(t, i.login.Credentials, func(key [32]byte) bool { return key == other }); len(seals) > 0 {
		t.OnServer.Seal = seals[0]
	}
}

// isSealed reports whether a task has a seal that the server with this key cannot have made.
func (i *issuer) isSealed(t *detach.Task, keeper [32]byte) bool {
	seals := sealsOf(t, i.login.Credentials, func(key [32]byte) bool { return key != keeper })
	return slices.ContainsFunc(seals, func(seal []byte) bool { return bytes.Equal(seal, t.OnServer.Seal) })
}
