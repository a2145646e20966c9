package client

import (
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

// Location is a path on this host or on a haul server.
type Location struct {
	// Host is host:port as net.Dial takes it, or empty for a local path.
	Host string
	// Path may hold any byte but NUL. On a server it is relative to the served
	// directory, and empty for its top. A final slash is kept.
	Path string
}

// ParseLocation reads a local path or haul://[user@]host[:port]/path. The path is
// taken literally: '%', '?' and '#' are ordinary bytes of a name. A local path
// with a colon in its first element is written ./name. Errors are ErrUsage.
func ParseLocation(s string) (Location, error) {
	scheme := schemePattern.FindString(s)
	switch {
	case s == "":
		return Location{}, badLocation(s, "a location is empty", "write . for the current directory")
	case strings.IndexByte(s, 0) >= 0:
		return Location{}, badLocation(s, "a name cannot hold a NUL byte", "remove it")
	case strings.EqualFold(scheme, locationScheme):
		return parseRemote(s)
	case startsWithHost(s):
		cause := "this build does not reach host:path through ssh"
		if scheme != "" {
			cause = "this build does not support " + scheme
		}
		return Location{}, badLocation(s, cause,
			"use a local path or "+locationForm+", and write a local name with a colon as ./name")
	}
	return Location{Path: s}, nil
}

// String returns l in a form that ParseLocation reads.
func (l Location) String() string {
	switch {
	case l.Host != "":
		return locationScheme + l.Host + "/" + l.Path
	case startsWithHost(l.Path):
		return "./" + l.Path
	}
	return l.Path
}

// startsWithHost reports whether s has a colon before any slash.
func startsWithHost(s string) bool {
	first, _, _ := strings.Cut(s, "/")
	return strings.Contains(first, ":")
}

func parseRemote(s string) (Location, error) {
	address, path, _ := strings.Cut(s[len(locationScheme):], "/")
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		if strings.Contains(address[:at], ":") {
			return Location{}, badLocation(s, "a location cannot hold a password",
				"give the server's token with --token-file or HAUL_TOKEN")
		}
		address = address[at+1:]
	}

	host, port := address, locationPort
	if colon := strings.LastIndexByte(address, ':'); colon > strings.LastIndexByte(address, ']') {
		host, port = address[:colon], address[colon+1:]
	}
	host, ok := parseLocationHost(host)
	if !ok {
		return Location{}, badLocation(s, "the host is missing or malformed",
			"write "+locationForm+", with an IPv6 address in brackets")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return Location{}, badLocation(s, "the port is not a number from 1 to 65535", "write "+locationForm)
	}
	return Location{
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

// badLocation names s without anything that may be a password. A password can
// hold '/' and '@', so all from the first colon to the last '@' is hidden.
func badLocation(s, cause, remedy string) error {
	scheme := schemePattern.FindString(s)
	rest := s[len(scheme):]
	if colon, at := strings.IndexByte(rest, ':'), strings.LastIndexByte(rest, '@'); 0 <= colon && colon < at {
		s = scheme + rest[:colon] + ":***" + rest[at:]
	}
	return &job.Error{Code: job.ErrUsage, Path: s, Cause: cause, Remedy: remedy}
}
