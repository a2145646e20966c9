package client

import "haul/internal/run"

// The values of Location.Scheme.
const (
	// SSH is for [user@]host:path, where haul is started at the far end. As Options.Transport, it keeps the data inside ssh's connection.
	SSH  = run.SSH
	FTP  = run.FTP
	FTPS = run.FTPS
)

// Location is a path on this host or on a server.
type Location struct {
	// Host is host:port as net.Dial takes it, or empty for a local path. For SSH it has no port.
	Host string
	// Scheme is empty for haul's own protocol, or else one of the constants.
	Scheme string
	// User is who logs in, if the location says.
	User string
	// Path may hold any byte but NUL. On a server it is relative to the served
	// directory, and empty for its top. For SSH it is absolute, or relative to the
	// far home directory. A final slash is kept.
	Path string
}

// ParseLocation reads a local path, [user@]host:path or SCHEME://[user@]host[:port]/path, for haul, ftp and ftps. The path is
// taken literally: '%', '?' and '#' are ordinary bytes of a name. The functions that take a remote source
// expand its wildcards (*, ? and […]), unless that very name exists. A local path with a colon in its first element is written ./name. Errors are ErrUsage.
func ParseLocation(s string) (Location, error) {
	l, err := run.ParseLocation(s)
	return Location(l), newError(err)
}

// String returns l in a form that ParseLocation reads.
func (l Location) String() string { return run.Location(l).String() }
