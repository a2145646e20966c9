package ftp

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"haul/internal/job"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

// features are what the first session found out about the server.
type features struct {
	// offered maps each feature's name, in capitals, to its arguments.
	offered map[string]string
	home    string
	// passive is EPSV or PASV.
	passive string
	// trims says that it drops white space at the end of a command. asciiOnly says that it drops
	// other bytes than plain ones anywhere, as Globus does, and so would take one name for another.
	trims, asciiOnly bool
	// backslashSeparates says that it takes a backslash for a slash, as servers on Windows do.
	backslashSeparates bool
	// hidesParts says that what has arrived of a STOR in MODE E does not show under its name, as with haul's server.
	hidesParts bool
	// sum is nil unless it has checksums that haul takes.
	sum *checksum

	// These are set when it refuses what it was thought to do.
	noRanges, noBlocks, noListFlags atomic.Bool
}

func (f *features) has(name string) bool {
	_, ok := f.offered[name]
	return ok
}

func (f *features) restarts() bool {
	return strings.EqualFold(f.offered["REST"], "STREAM") && !f.noRanges.Load()
}

func (f *features) readsRanges() bool { return f.restarts() || f.has("ERET") && !f.noRanges.Load() }

// takesBlocks reports whether uploads use MODE E. That needs checksums, since a file's size does not show gaps between its blocks.
func (f *features) takesBlocks() bool {
	return f.has("PARALLEL") && f.sum != nil && f.sum.ranged && !f.noBlocks.Load()
}

func (c *Client) logIn(ctx context.Context, first bool) (*session, error) {
	dialing, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, rtt, err := tcp.Dial(dialing, c.Address)
	if err != nil {
		return nil, err
	}
	s := &session{Client: c, socket: socket, control: socket, replies: bufio.NewReaderSize(socket, maxLine), rtt: rtt}
	defer context.AfterFunc(ctx, s.close)()
	for _, step := range []func() error{s.greet, s.authenticate, s.protect} {
		if err == nil {
			err = step()
		}
	}
	if err == nil && first {
		err = s.detectFeatures()
	}
	if err == nil {
		err = s.prepare()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) greet() error {
	if s.Implicit {
		if err := s.startTLS(); err != nil {
			return err
		}
	}
	s.pendingReplies++
	s.setReplyTimeout(connectTimeout)
	greeting, err := s.finalReply()
	if err != nil {
		return err
	}
	if !greeting.ok() {
		return greeting
	}
	s.greeting = greeting.value()
	if s.TLS == nil || s.Implicit {
		return nil
	}
	if r, err := s.command("AUTH TLS"); r.code >= 500 {
		return &job.Error{Code: job.ErrRefused, Cause: "the server does not offer TLS: " + r.Error(),
			Remedy: "have it turned on, or use ftp://, which sends the password and the data in the clear"}
	} else if err != nil {
		return err
	}
	return s.startTLS()
}

// startTLS drops what has come in the clear behind the last reply, which anyone may have put there.
func (s *session) startTLS() error {
	// A cache of its own has this session's ticket, which is what vsftpd demands of a data connection.
	s.dataTLS = s.TLS.Clone()
	s.dataTLS.ClientSessionCache = keptTicket{tls.NewLRUClientSessionCache(1)}
	secured := tls.Client(s.socket, s.dataTLS)
	s.control, s.replies = secured, bufio.NewReaderSize(secured, maxLine)
	s.setReplyTimeout(connectTimeout)
	return secured.Handshake()
}

// keptTicket holds on to a ticket when a handshake fails, as one does that a refused transfer cuts short.
// Without the ticket, every later data connection of the session would be turned away.
type keptTicket struct{ tls.ClientSessionCache }

func (k keptTicket) Put(key string, ticket *tls.ClientSessionState) {
	if ticket != nil {
		k.ClientSessionCache.Put(key, ticket)
	}
}

func (s *session) authenticate() error {
	r, err := s.command("USER " + s.User)
	if r.code == 331 {
		r, err = s.command("PASS " + s.Password)
	}
	switch {
	case errors.Is(err, errLineBreak):
		return &job.Error{Code: job.ErrUsage, Cause: "the user or the password holds a line break", Remedy: "remove it"}
	case r.code < 500 && r.code/100 != 3:
		return err
	}
	refusal := &job.Error{Code: job.ErrRefused, Cause: fmt.Sprintf("the login as %s is refused: %v", s.User, r),
		Remedy: "check the user, and the password in --password-file, HAUL_PASSWORD or .netrc"}
	if s.TLS == nil {
		refusal.Remedy += "; if the server wants TLS, use ftps://"
	}
	return refusal
}

func (s *session) protect() error {
	if s.TLS == nil {
		return nil
	}
	replies, err := s.exchange("PBSZ 0", "PROT P")
	if err == nil && !replies[1].ok() {
		return &job.Error{Code: job.ErrRefused, Cause: "the server will not encrypt file data: " + replies[1].Error(),
			Remedy: "have that turned on, or use ftp://, which sends the password and the data in the clear"}
	}
	return err
}

func (s *session) detectFeatures() error {
	// The CWD commands test which bytes the server drops. Those stand in arguments, since Pure-FTPd does not answer a verb that holds one.
	replies, err := s.exchange("FEAT", "PWD", "EPSV", "CWD . ", "CWD .é", `CWD .\.`)
	if err != nil {
		return err
	}
	f := &s.server
	f.offered, f.passive, f.trims, f.asciiOnly = make(map[string]string), "EPSV", replies[3].ok(), replies[4].ok()
	f.backslashSeparates = replies[5].ok()
	if lines := replies[0].lines; replies[0].ok() {
		for _, line := range lines[1:] {
			name, arguments, _ := strings.Cut(strings.TrimSpace(line), " ")
			f.offered[strings.ToUpper(name)] = arguments
		}
	}
	if _, quoted, found := strings.Cut(replies[1].lines[0], `"`); found && replies[1].ok() {
		f.home = strings.ReplaceAll(quoted[:max(strings.LastIndexByte(quoted, '"'), 0)], `""`, `"`)
	}
	if !replies[2].ok() {
		f.passive = "PASV"
	}
	f.sum, f.hidesParts = chooseChecksum(f.offered), s.greeting == wire.Greeting
	return nil
}

// prepare sets a session's options, of which only binary mode must succeed.
// Listings are read in that mode too, since Globus doubles their line ends otherwise.
func (s *session) prepare() error {
	commands := []string{"TYPE I"}
	if s.server.has("UTF8") {
		commands = append(commands, "OPTS UTF8 ON")
	}
	if sum := s.server.sum; sum != nil && !sum.ranged {
		commands = append(commands, "OPTS HASH "+sum.name)
	}
	if facts := usefulFacts(s.server.offered["MLST"]); facts != "" {
		commands = append(commands, "OPTS MLST "+facts)
	}
	replies, err := s.exchange(commands...)
	if err != nil {
		return err
	}
	return replies[0].err()
}

// usefulFacts returns the MLST facts to ask for. It is empty if the server gives all that haul needs by default, which it marks with a star.
func usefulFacts(offered string) string {
	var chosen string
	var lacking bool
	for fact := range strings.SplitSeq(offered, ";") {
		name, given := strings.CutSuffix(fact, "*")
		if slices.Contains([]string{"type", "size", "modify", "perm", "unique", "unix.mode", "unix.slink", "x.followed"}, strings.ToLower(name)) {
			chosen, lacking = chosen+name+";", lacking || !given
		}
	}
	if !lacking {
		return ""
	}
	return chosen
}

func (c *Client) loginError(err error) *job.Error {
	e := job.Error{Code: job.ErrConnection, Cause: "cannot connect: " + strings.TrimPrefix(networkCause(err), "the connection was lost: "),
		Remedy: "check the host and the port, and that the server runs and has room for a session"}
	if c.TLS != nil && len(c.TLS.Certificates) == 0 { // A server that wants one may simply hang up.
		e.Remedy += "; if it wants a client certificate, give --cert"
	}
	if worded, ok := errors.AsType[*job.Error](err); ok {
		e = *worded
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		e.Code, e.Cause, e.Remedy = job.ErrRefused, err.Error(), "check the host's name, or give its authority's certificate with --ca-file"
	}
	e.Path = c.URL + "/"
	return &e
}
