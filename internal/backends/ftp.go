package backends

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strings"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/storage/ftp"
)

// implicitTLSPort is where an ftps:// server speaks TLS from the first byte.
const implicitTLSPort = "990"

// checkFTP refuses what would need haul at the other end.
func checkFTP(end run.End) error {
	o, spec := end.Job, end.Spec
	// The settings for a link concern the one to a haul server, if the job has that.
	onlyFTP := !end.FacesServer
	const leaveOut = "leave it out, or run `haul serve` at the other end"
	for _, c := range []struct {
		asked        bool
		what, remedy string
	}{
		{spec.Clean || spec.Algorithm != "", "this command", "use a haul:// location; `haul sync` removes leftovers and `haul verify` compares over FTP too"},
		{spec.GroupSets || spec.Sets != nil && !end.IsDest, "reading sets on the server", "copy their directory with {Recursive}, which keeps roots behind their members too"},
		{spec.Mode != job.List && (o.Preserve.Owner || o.Preserve.Group), "{Preserve.Owner} or {Preserve.Group}", leaveOut},
		{o.Preserve.Xattrs || o.Preserve.ACLs, "{Preserve.Xattrs} or {Preserve.ACLs}", leaveOut},
		{o.Preserve.Specials || o.Preserve.Devices, "{Preserve.Specials} or {Preserve.Devices}", leaveOut},
		{end.IsDest && o.Chown != "", "{Chown}", leaveOut},
		{end.IsDest && o.Omit.Modes, "{Omit.Modes}", leaveOut},
		{end.IsDest && o.Omit.Times, "{Omit.Times}", leaveOut},
		{o.Delta == job.AlwaysDelta, "{AlwaysDelta}", leaveOut},
		{onlyFTP && o.Compress, "{Compress}", leaveOut},
		{onlyFTP && (cmp.Or(o.Transport, "tcp") != "tcp" || o.RDMADevice != "" || cmp.Or(o.RDMATrafficClass, o.RDMAServiceLevel) != nil), "a transport other than TCP", leaveOut},
		{onlyFTP && len(o.Via)+len(o.Bind) > 0, "{Via} or {Bind}", leaveOut},
	} {
		if c.asked {
			return run.Usage(c.what+" does not work with an FTP server", c.remedy)
		}
	}
	switch {
	case onlyFTP && o.Clear && end.At.Scheme == run.FTPS:
		return run.Usage("{Clear} and ftps:// conflict", "leave it out, or use ftp://, which sends the password in the clear too")
	case onlyFTP && end.Credentials.CAFile+end.Credentials.CertFile != "" && end.At.Scheme == run.FTP:
		return run.Usage("a certificate is given, and ftp:// uses no TLS", "use ftps://")
	}
	return nil
}

// ftpLogin returns the user and the password. An anonymous login never gets the
// Credentials' Password, which may be meant for another server.
func ftpLogin(end run.End, host string) (user, password string, err error) {
	o := end.Credentials
	user = end.At.User
	if user == "" || o.PasswordFile+o.Password == "" {
		var login string
		login, password, err = auth.Netrc(host, user)
		user = cmp.Or(user, login)
	}
	switch {
	case err != nil:
	case user == "" && o.PasswordFile != "":
		err = run.Usage("there is a password, but no user", "write the location as "+end.At.Scheme+"://USER@host/path")
	case o.PasswordFile != "":
		password, err = auth.ReadPassword(o.PasswordFile)
	case user == "" || user == auth.Anonymous || user == "ftp":
		user, password = cmp.Or(user, auth.Anonymous), cmp.Or(password, "haul@")
	case o.Password != "" && password == "":
		password = o.Password
	case password != "" || o.CertFile != "" && end.At.Scheme == run.FTPS:
	case o.AskPassword != nil && end.FacesServer: // The user may have to give two passwords, and must know whose turn it is.
		password, err = o.AskPassword(strings.TrimSuffix(run.Location{Scheme: end.At.Scheme, User: user, Host: end.At.Host}.String(), "/"))
	case o.AskPassword != nil:
		password, err = o.AskPassword(user)
	default:
		err = &job.SettingError{Code: job.ErrRefused, Cause: "there is no password for {0}", Remedy: "give {PasswordFile}, {Password} or an entry in .netrc", Args: []string{user}}
	}
	return user, password, err
}

func ftpTLS(end run.End, host string) (*tls.Config, error) {
	o := end.Credentials
	roots, err := auth.LoadRoots(o.CAFile)
	config := &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: host,
		InsecureSkipVerify: true, // VerifyConnection verifies instead, and does so for resumed sessions too.
		VerifyConnection:   func(state tls.ConnectionState) error { return auth.VerifyServer(state, host, roots) },
	}
	if err == nil && o.CertFile != "" {
		config.Certificates = make([]tls.Certificate, 1)
		config.Certificates[0], err = auth.LoadCertificate(o.CertFile, cmp.Or(o.KeyFile, o.CertFile))
	}
	return config, err
}

// ftpStorage is an FTP server for the time of one job.
type ftpStorage struct {
	*ftp.Client
	end run.End
}

func connectFTP(ctx context.Context, end run.End) (run.Storage, error) {
	host, port, _ := net.SplitHostPort(end.At.Host) // Dialling reports a malformed address.
	o := ftp.Options{
		Address: end.At.Host, URL: strings.TrimSuffix(end.At.At("").String(), "/"),
		Implicit: end.At.Scheme == run.FTPS && port == implicitTLSPort,
		Sessions: end.Job.Lanes, RetryFor: end.RetryFor, Notice: end.Notice,
	}
	err := checkFTP(end)
	if err == nil && end.At.Scheme == run.FTPS {
		o.TLS, err = ftpTLS(end, host)
	}
	if err == nil {
		o.User, o.Password, err = ftpLogin(end, host)
	}
	if err != nil {
		return nil, err
	}
	client, err := ftp.Dial(ctx, o)
	if err != nil {
		return nil, err
	}
	return ftpStorage{client, end}, nil
}

// Amend names the FTP sessions as the job's transport, unless the data has also crossed a link to a haul server.
func (s ftpStorage) Amend(summary *job.Summary) {
	if s.end.FacesServer {
		return
	}
	summary.Transport, summary.Lanes = s.end.At.Scheme, s.Peak()
	if summary.LimitedBy != job.LimitBandwidth { // A wait for the network cannot be told from one for the server's storage.
		summary.LimitedBy = ""
	}
}
