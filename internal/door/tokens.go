package door

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/rpc"
	"haul/prefork"
)

const (
	// maxTokenDepth is how many derived tokens a chain may have. A job's credential may come on top of that.
	maxTokenDepth = 4
	// maxLabel is the longest note of a token, and the longest id of a job.
	maxLabel = 200
)

// tokenService answers one login's requests about tokens.
type tokenService struct {
	door *door
	who  *identity
	// client is the address that audit records give.
	client string
}

// handle adds the methods to a session.
func (t tokenService) handle(methods *rpc.Mux) {
	if t.who.isJobCredential() {
		rpc.HandleCall(methods, derived.MethodRenew, t.renewCredential)
		rpc.HandleCall(methods, derived.MethodEnd, t.endCredential)
		methods.RefuseOthers(&job.Error{
			Code: job.ErrRefused, Topic: job.OutsideJob,
			Cause: "this login is the credential of a job, which can only be renewed or ended", Remedy: "log in with your own token or password",
		})
		return
	}
	rpc.HandleCall(methods, derived.MethodNew, t.newToken)
	rpc.HandleCall(methods, derived.MethodIssue, t.issueCredential)
	rpc.Handle(methods, derived.MethodList, t.list)
	rpc.HandleCall(methods, derived.MethodRevoke, t.revoke)
}

// check returns the present settings and what they allow the login. It does not wait for the next review to notice a revocation.
func (t tokenService) check() (*site, access.View, error) {
	s := t.door.site.Load()
	view, why := s.viewOf(t.who)
	if why = cmp.Or(why, t.door.revocation(t.who, make(map[string]bool))); why != nil {
		return nil, nil, why
	}
	return s, view, nil
}

// newRecord returns the record of a token that has all the limits of the login.
func (t tokenService) newRecord(s *site, rights access.Rights) *derived.Record {
	r := &derived.Record{Issued: auth.Issued{User: t.who.user}}
	if u := s.User(t.who.user); u != nil {
		r.UID = u.Holder().UID
	}
	r.Login, r.Parents, r.Expires = t.who.origin()
	if t.who.issued != nil {
		r.Path, rights = t.who.issued.Path, rights&t.who.rights
	}
	if t.who.derived != nil {
		r.OuterPaths, r.Branch = slices.Clone(t.who.derived.OuterPaths), t.who.derived.Branch
	}
	if r.Branch == "" && t.who.isNarrow() {
		r.Branch = t.who.issued.Name
	}
	r.Rights = rights.String()
	return r
}

func (t tokenService) newToken(_ context.Context, request derived.Request) (derived.Made, error) {
	s, view, err := t.check()
	if err != nil {
		return derived.Made{}, err
	}
	path, rights, err := derived.ParseLimits(request.Path, request.Rights)
	if err != nil {
		return derived.Made{}, err
	}
	r, longest := t.newRecord(s, rights), s.Tokens.LongestLife()
	path = cmp.Or(path, r.Path)
	switch {
	case s.Tokens.NoSelfService:
		err = &job.Error{Code: job.ErrRefused, Cause: "this server does not let users make tokens", Remedy: "ask its operator for one"}
	case request.Life < 0 || request.Life > longest:
		err = job.Usage("this server lets a token last for "+formatLife(longest)+" at most", "give a shorter --expires, or leave it out")
	case len(request.Note) > maxLabel || job.Printable(request.Note) != request.Note:
		err = job.Usage("the note is too long or not plain text", fmt.Sprintf("give --note up to %d printable bytes", maxLabel))
	case len(r.Parents) >= maxTokenDepth:
		err = &job.Error{Code: job.ErrRefused, Cause: fmt.Sprintf("this token is the last of a chain of %d", maxTokenDepth), Remedy: "make the new one from an earlier token"}
	case r.Path != "" && !strings.HasPrefix(path+"/", r.Path+"/"):
		err = &job.Error{Code: job.ErrRefused, Cause: "this token reaches only /" + r.Path, Remedy: "give a --path in there"}
	case !slices.ContainsFunc(view.Narrow(path, rights), func(m access.Mount) bool { return m.Rights != 0 }):
		err = &job.Error{Code: job.ErrRefused, Cause: "this login has no export at /" + path + " with any of those rights", Remedy: "begin --path with the name of one"}
	}
	if err != nil {
		return derived.Made{}, err
	}
	if r.Path != "" && path != r.Path {
		r.OuterPaths = append(r.OuterPaths, r.Path)
	}
	expires := time.Now().Add(cmp.Or(request.Life, longest) + time.Second - 1).Truncate(time.Second)
	r.Path, r.Note, r.Expires = path, request.Note, derived.Earlier(expires, r.Expires).UTC()
	return t.issue(s, r)
}

// formatLife writes a time as --expires takes it.
func formatLife(life time.Duration) string {
	const day = 24 * time.Hour
	if life%day == 0 {
		return fmt.Sprintf("%dd", life/day)
	}
	return life.String()
}

func (t tokenService) issueCredential(_ context.Context, request derived.JobRequest) (derived.Made, error) {
	s, view, err := t.check()
	if err != nil {
		return derived.Made{}, err
	}
	if id := request.Job; id == "" || len(id) > maxLabel || job.Printable(id) != id || request.Life <= 0 {
		return derived.Made{}, job.Violation("its job has no usable id or life")
	}
	if err := request.Scope.CheckIn(view); err != nil {
		return derived.Made{}, err
	}
	r := t.newRecord(s, request.Scope.Rights())
	r.Job, r.Life = request.Job, min(request.Life, s.Tokens.LongestLife())
	if err := r.SetScope(&request.Scope); err != nil {
		return derived.Made{}, err
	}
	return t.issue(s, r)
}

func (t tokenService) issue(s *site, r *derived.Record) (derived.Made, error) {
	if t.door.derivedStore == nil {
		return derived.Made{}, &job.Error{Code: job.ErrRefused, Cause: "this server has no place to keep tokens", Remedy: "ask its operator for a writable state directory"}
	}
	token, err := t.door.derivedStore.Issue(&s.Identity, r)
	if err != nil {
		return derived.Made{}, t.storeFailure(err)
	}
	t.audit(ActionNew, r.Info())
	return derived.Made{Line: token.Encode(), Info: r.Info()}, nil
}

// storeFailure logs an error of the store, and keeps its paths from the client. A refusal is passed on.
func (t tokenService) storeFailure(err error) error {
	if errors.Is(err, job.ErrRefused) {
		return err
	}
	t.door.log.Error("a token's record cannot be written", "user", t.who.user, "cause", err)
	return &job.Error{Code: job.ErrFailed, Cause: "the server cannot write the token's record", Remedy: "try again later, or tell its operator"}
}

func (t tokenService) renewCredential(context.Context, derived.Nothing) (none derived.Nothing, err error) {
	if _, _, err := t.check(); err != nil {
		return none, err
	}
	_, err = t.door.derivedStore.Renew(t.who.derived)
	if errors.Is(err, fs.ErrNotExist) {
		return none, errCredentialEnded
	} else if err != nil {
		return none, t.storeFailure(err)
	}
	return none, nil
}

func (t tokenService) endCredential(context.Context, derived.Nothing) (none derived.Nothing, err error) {
	if err := t.door.derivedStore.Remove(t.who.derived); err != nil {
		return none, t.storeFailure(err)
	}
	t.audit(ActionRevoke, t.who.derived.Info())
	return none, nil
}

// heldToken is a token that a login may see and revoke. record is nil for one that the operator has made.
type heldToken struct {
	derived.Info
	name   string
	record *derived.Record
}

// held returns the user's tokens that admit, the oldest first. A narrow token holds only itself and its descendants.
func (t tokenService) held() (tokens []heldToken, err error) {
	s, _, err := t.check()
	if err != nil {
		return nil, err
	}
	holds := func(who *identity, ancestors []string) bool {
		_, why := s.viewOf(who)
		isOwn := !t.who.isNarrow() || who.issued.Name == t.who.issued.Name || slices.Contains(ancestors, t.who.issued.Name)
		return why == nil && isOwn
	}
	// A record that cannot be read admits nobody, and the operator's listing reports it.
	issued, _ := t.door.tokenStore.List()
	for _, i := range issued {
		if i.User == t.who.user && !i.Expired() && holds(&identity{user: i.User, issued: i}, nil) {
			tokens = append(tokens, heldToken{Info: derived.InfoOf(i), name: i.Name})
		}
	}
	records, _ := t.door.derivedStore.List(t.who.user)
	for _, r := range records {
		if holds(&identity{user: r.User, issued: &r.Issued, derived: r}, r.Ancestors()) {
			tokens = append(tokens, heldToken{r.Info(), r.Name, r})
		}
	}
	slices.SortStableFunc(tokens, func(a, b heldToken) int { return a.Created.Compare(b.Created) })
	return tokens, nil
}

func (t tokenService) list(_ context.Context, _ derived.Nothing, answer func(derived.Info) error) error {
	tokens, err := t.held()
	for i := 0; i < len(tokens) && err == nil; i++ {
		err = answer(tokens[i].Info)
	}
	return err
}

func (t tokenService) revoke(ctx context.Context, id string) (none derived.Nothing, err error) {
	tokens, err := t.held()
	if err != nil {
		return none, err
	}
	t.who.revoking.Store(true)
	defer t.who.revoking.Store(false)
	i := slices.IndexFunc(tokens, func(token heldToken) bool { return auth.HasID(token.name, id) })
	switch {
	case i < 0:
		return none, derived.ErrNoSuchToken
	case tokens[i].record != nil:
		err = t.door.derivedStore.Remove(tokens[i].record)
	default:
		err = t.door.revokeIssued(ctx, tokens[i].name)
	}
	if err != nil {
		return none, t.storeFailure(err)
	}
	t.audit(ActionRevoke, tokens[i].Info)
	return none, nil
}

// revokeIssued has the parent revoke a token that the operator has made, since the door may only read that store.
func (d *door) revokeIssued(ctx context.Context, name string) error {
	near, far, err := prefork.Pair()
	if err != nil {
		return err
	}
	defer near.Close()
	defer context.AfterFunc(ctx, func() { near.Close() })()
	err = d.parent.Send(&Request{Revoke: name}, far)
	far.Close()
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, near) // The store shows the outcome.
	if _, err := d.tokenStore.Read(name); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, errors.New("the record is still there"))
	}
	return nil
}

func (t tokenService) audit(action string, token derived.Info) {
	by := []slog.Attr{slog.String("login", t.who.by), slog.String("client", t.client)}
	if t.who.issued != nil {
		by = append(by, slog.String("token_id", t.who.issued.ID()))
	}
	t.door.auditToken(TokenEvent{Action: action, Token: token}, by...)
}
