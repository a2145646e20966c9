package run

import (
	"regexp"
	"strings"

	"haul/internal/job"
)

const sshForm = "[user@]host:path, with an IPv6 address in brackets, and write a local name with a colon as ./name"

var (
	sshPattern = regexp.MustCompile(`(?s)^(?:([^:/]+)@)?(\[[^/]*?\]|[^:/@]*):(.*)$`)
	// passwordPattern is what follows the host if user:password@host:path was meant.
	passwordPattern = regexp.MustCompile(`^[^/]*@[^/]*:`)
)

func parseSSH(s string) (Location, error) {
	parts := sshPattern.FindStringSubmatch(s)
	if parts == nil {
		return Location{}, badLocation(s, "the host is missing or malformed", "write "+sshForm)
	}
	user, path := parts[1], parts[3]
	host, ok := parseLocationHost(parts[2])
	switch {
	case strings.HasPrefix(user, "-") || strings.HasPrefix(host, "-"):
		return Location{}, badLocation(s, "ssh would take a host or user that starts with - for an option", "write "+sshForm)
	case !ok:
		return Location{}, badLocation(s, "the host is missing or malformed", "write "+sshForm)
	// ssh's configuration may put the user into a shell command.
	case job.Printable(user) != user || strings.HasPrefix(user, "@") || strings.ContainsAny(user, " '\"`$;&|<>(){}"):
		return Location{}, badLocation(s, "the user is malformed", "write "+sshForm)
	case user == "" && strings.HasPrefix(path, "/") && urlSchemes[strings.ToLower(host)+"://"].port != "":
		return Location{}, badLocation(s, "a slash is missing", "write "+host+"://host[:port]/path, or user@"+host+":path for a host of that name")
	case passwordPattern.MatchString(path):
		return Location{}, badLocation(s, "a location cannot hold a password", "leave it out, as ssh asks for it, or write such a name as host:./name")
	case path == "~" || strings.HasPrefix(path, "~/"):
		path = strings.TrimLeft(path[1:], "/")
		if strings.HasPrefix(path, "~") || passwordPattern.MatchString(path) {
			path = "./" + path
		}
	case strings.HasPrefix(path, "~"):
		return Location{}, badLocation(s, "only ~/ is expanded, and not another user's home", "give the absolute path, or write such a name as host:./~name")
	}
	return Location{Scheme: SSH, User: user, Host: host, Path: path}, nil
}

func (l Location) sshString() string {
	host := l.Host
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if strings.HasPrefix(l.Path, "~") || passwordPattern.MatchString(l.Path) {
		l.Path = "./" + l.Path
	}
	return strings.TrimPrefix(l.User+"@", "@") + host + ":" + l.Path
}
