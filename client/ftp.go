package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strings"

	"haul/internal/auth"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/storage"
	"haul/internal/storage/ftp"
	"haul/internal/storage/posix"
)

// implicitTLSPort is where an ftps:// server speaks TLS from the first byte.
const implicitTLSPort = "990"

func (l Location) isFTP() bool { return l.Scheme == FTP || l.Scheme == FTPS }

// checkFTP refuses what would need haul at the other end.
func (t *transfer) checkFTP() error {
	o, spec := t.options, t.spec
	const leaveOut = "leave it out, or run `haul serve` at the other end"
	for _, c := range []struct {
		asked        bool
		what, remedy string
	}{
		{spec.Clean || spec.Algorithm != "", "this command", "use a haul:// location; `haul sync` removes leftovers and `haul verify` compares over FTP too"},
		{spec.GroupSets || spec.Sets != nil && !t.push, "reading sets on the server", "copy their directory with -r, which keeps roots behind their members too"},
		{spec.Mode != job.List && (o.Preserve.Owner || o.Preserve.Group), "--owner or --group", leaveOut},
		{o.Preserve.Xattrs || o.Preserve.ACLs, "--xattrs or --acls", leaveOut},
		{o.Delta == AlwaysDelta, "--delta", leaveOut},
		{o.Compress, "--compress", leaveOut},
		{cmp.Or(o.Transport, "tcp") != "tcp" || o.RDMADevice != "", "a transport other than TCP", leaveOut},
		{len(o.Via)+len(o.Bind) > 0, "--via or --bind", leaveOut},
	} {
		if c.asked {
			return usage(c.what+" does not work with an FTP server", c.remedy)
		}
	}
	switch {
	case o.Clear && t.far.Scheme == FTPS:
		return usage("--clear and ftps:// conflict", "leave it out, or use ftp://, which sends the password in the clear too")
	case o.CAFile+o.CertFile != "" && t.far.Scheme == FTP:
		return usage("a certificate is given, and ftp:// uses no TLS", "use ftps://")
	}
	return nil
}

// ftpLogin never gives a password to an anonymous login: it may be meant for another server.
func (t *transfer) ftpLogin(host string) (user, password string, err error) {
	o := t.options
	if user = t.far.User; user == "" || o.PasswordFile+o.Password == "" {
		var login string
		login, password, err = auth.Netrc(host, user)
		user = cmp.Or(user, login)
	}
	switch {
	case err != nil:
	case user == "" && o.PasswordFile != "":
		err = usage("there is a password, but no user", "write the location as "+t.far.Scheme+"://USER@host/path")
	case o.PasswordFile != "":
		password, err = auth.ReadPassword(o.PasswordFile)
	case user == "" || user == auth.Anonymous || user == "ftp":
		user, password = cmp.Or(user, auth.Anonymous), cmp.Or(password, "haul@")
	case o.Password != "" && password == "":
		password = o.Password
	case password != "" || o.CertFile != "":
	case o.AskPassword != nil:
		password, err = o.AskPassword(user)
	default:
		err = &Error{Code: ErrRefused, Cause: "there is no password for " + user, Remedy: "give --password-file, HAUL_PASSWORD or an entry in .netrc"}
	}
	return user, password, err
}

func (t *transfer) ftpTLS(host string) (*tls.Config, error) {
	o := t.options
	roots, err := auth.LoadRoots(o.CAFile)
	config := &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: host,
		InsecureSkipVerify: true, // VerifyConnection does that, for resumed sessions too
		VerifyConnection:   func(state tls.ConnectionState) error { return auth.VerifyServer(state, host, roots) },
	}
	if err == nil && o.CertFile != "" {
		config.Certificates = make([]tls.Certificate, 1)
		config.Certificates[0], err = auth.LoadCertificate(o.CertFile, cmp.Or(o.KeyFile, o.CertFile))
	}
	return config, err
}

func (t *transfer) dialFTP(ctx context.Context) (*ftp.Client, error) {
	host, port, _ := net.SplitHostPort(t.far.Host) // dialling reports a malformed one
	o := ftp.Options{
		Address: t.far.Host, URL: strings.TrimSuffix(t.far.at("").String(), "/"),
		Implicit: t.far.Scheme == FTPS && port == implicitTLSPort,
		Sessions: t.options.Lanes, RetryFor: t.options.retryFor(),
		Notice: func(text string) { t.emit(Event{Type: Notice, Detail: text}) },
	}
	err := t.checkFTP()
	if err == nil && t.far.Scheme == FTPS {
		o.TLS, err = t.ftpTLS(host)
	}
	if err == nil {
		o.User, o.Password, err = t.ftpLogin(host)
	}
	if err != nil {
		return nil, err
	}
	return ftp.Dial(ctx, o)
}

// runFTP runs both ends of a job here, with the server as the source or the destination.
func (t *transfer) runFTP(ctx context.Context) (summary Summary, err error) {
	var local storage.Source
	if t.push {
		if local, err = remote.OpenSource(ctx, posix.Local(), t.spec, t.selection); err != nil {
			return summary, err
		}
		defer local.Close()
	}
	server, err := t.dialFTP(ctx)
	if err != nil {
		return summary, err
	}
	defer server.Close()
	if t.push {
		dest := server.NewDest(t.spec, local)
		defer dest.Close()
		summary, err = t.runBothEnds(ctx, dest.Source(), dest, engine.NewBridge(dest.Carrier()))
	} else {
		var source *ftp.Source
		if source, err = server.OpenSource(t.spec, t.selection); err != nil {
			return summary, err
		}
		defer source.Close()
		dest := posix.Local().NewDest(t.spec, t.options.AllowPrivileged)
		defer dest.Close()
		summary, err = t.runBothEnds(ctx, source, dest, engine.NewBridge(source.Carrier(dest)))
	}
	if summary.Transport != "" {
		summary.Transport, summary.Lanes = t.far.Scheme, server.Peak()
		summary.Verified = summary.Verified && (t.spec.Mode == job.Verify || server.Verified())
		if summary.LimitedBy != job.LimitBandwidth { // the carrier's other waits are not told apart
			summary.LimitedBy = ""
		}
	}
	return summary, cmp.Or(server.Err(), err)
}

func (t *transfer) listFTP(ctx context.Context, visit func(*Entry) error) error {
	server, err := t.dialFTP(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	source, err := server.OpenSource(t.spec, nil)
	if err != nil {
		return err
	}
	defer source.Close()
	return source.Scan(ctx, func(item *storage.Info) error { return visit(&item.Entry) })
}
