package run

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"haul/internal/job"
)

const (
	locationScheme = "haul://"
	locationPort   = "4285"
	locationForm   = "haul://host[:port]/path"
)

var (
	schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	// hostPattern matches a host name, an IPv4 address or an IPv6 zone.
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)
)

// The values of Location.Scheme.
const (
	// SSH is for [user@]host:path, where haul is started at the far end. As a Transport, it keeps the data inside ssh's connection.
	SSH  = "ssh"
	FTP  = "ftp"
	FTPS = "ftps"
)

// urlSchemes has the Scheme and default port for each prefix.
var urlSchemes = map[string]struct{ name, port string }{locationScheme: {"", locationPort}, "ftp://": {FTP, "21"}, "ftps://": {FTPS, "21"}}

// Location is a path on this host or on a server. Its fields are those of client.Location.
type Location struct {
	Host, Scheme, User, Path string
}

// ParseLocation reads a location, as client.ParseLocation describes.
func ParseLocation(s string) (Location, error) {
	scheme := schemePattern.FindString(s)
	switch {
	case s == "":
		return Location{}, badLocation(s, "a location is empty", "write . for the current directory")
	case strings.IndexByte(s, 0) >= 0:
		return Location{}, badLocation(s, "a name cannot hold a NUL byte", "remove it")
	case urlSchemes[strings.ToLower(scheme)].port != "":
		return parseRemote(s, strings.ToLower(scheme))
	case strings.EqualFold(scheme, "gsiftp://"):
		return Location{}, badLocation(s, "haul does not support GridFTP's GSI login", "use ftp:// with a password, if the server takes one")
	case scheme != "":
		return Location{}, badLocation(s, "haul does not support "+scheme, "use a local path, "+locationForm+", [user@]host:path, ftp:// or ftps://")
	case startsWithHost(s):
		return parseSSH(s)
	}
	return Location{Path: s}, nil
}

// String returns l in a form that ParseLocation reads.
func (l Location) String() string {
	switch {
	case l.Scheme == SSH:
		return l.sshString()
	case l.Host != "":
		return cmp.Or(l.Scheme, "haul") + "://" + strings.TrimPrefix(l.User+"@", "@") + l.Host + "/" + l.Path
	case startsWithHost(l.Path):
		return "./" + l.Path
	}
	return l.Path
}

// IsLocal reports whether l is a path on this host.
func (l Location) IsLocal() bool { return l.Host == "" }

// IsForeign reports whether l is on a server that does not run haul.
func (l Location) IsForeign() bool { return !l.IsLocal() && !l.isServer() }

// isServer reports whether haul runs at l, as a server or through ssh.
func (l Location) isServer() bool { return !l.IsLocal() && (l.Scheme == "" || l.Scheme == SSH) }

// IsHaulURL reports whether l is written with haul://.
func (l Location) IsHaulURL() bool { return !l.IsLocal() && l.Scheme == "" }

// At returns another path on the same host.
func (l Location) At(path string) Location {
	l.Path = path
	return l
}

// startsWithHost reports whether s has a colon before any slash.
func startsWithHost(s string) bool {
	first, _, _ := strings.Cut(s, "/")
	return strings.Contains(first, ":")
}

func parseRemote(s, scheme string) (Location, error) {
	address, path, _ := strings.Cut(s[len(scheme):], "/")
	write := "write " + strings.Replace(locationForm, locationScheme, scheme, 1)
	var user string
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		if strings.Contains(address[:at], ":") {
			return Location{}, badLocation(s, "a location cannot hold a password",
				"give it with {PasswordFile} or {Password}, or a token with {TokenFiles}")
		}
		user, address = address[:at], address[at+1:]
		if strings.HasPrefix(user, "@") || job.Printable(user) != user {
			return Location{}, badLocation(s, "the user is malformed", write)
		}
	}

	host, port := address, urlSchemes[scheme].port
	if colon := strings.LastIndexByte(address, ':'); colon > strings.LastIndexByte(address, ']') {
		host, port = address[:colon], address[colon+1:]
	}
	host, ok := parseLocationHost(host)
	if !ok {
		return Location{}, badLocation(s, "the host is missing or malformed",
			write+", with an IPv6 address in brackets")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return Location{}, badLocation(s, "the port is not a number from 1 to 65535", write)
	}
	return Location{
		Scheme: urlSchemes[scheme].name, User: user,
		Host: net.JoinHostPort(host, strconv.FormatUint(number, 10)),
		Path: strings.TrimLeft(path, "/"),
	}, nil
}

// parseLocationHost checks a host and takes the brackets off an IPv6 address.
func parseLocationHost(s string) (host string, ok bool) {
	if !strings.HasPrefix(s, "[") || !strings.HasSuffix(s, "]") {
		return s, hostPattern.MatchString(s)
	}
	host = s[1 : len(s)-1]
	addr, err := netip.ParseAddr(host)
	return host, err == nil && addr.Is6() && (addr.Zone() == "" || hostPattern.MatchString(addr.Zone()))
}

// badLocation refuses s, and leaves out of the message whatever may be a password. A password
// can hold '/' and '@', so all from the first colon to the last '@' is hidden.
func badLocation(s, cause, remedy string) error {
	scheme := schemePattern.FindString(s)
	rest := s[len(scheme):]
	if colon, at := strings.IndexByte(rest, ':'), strings.LastIndexByte(rest, '@'); 0 <= colon && colon < at {
		s = scheme + rest[:colon] + ":***" + rest[at:]
	}
	return &job.SettingError{Code: job.ErrUsage, Path: s, Cause: cause, Remedy: remedy}
}
