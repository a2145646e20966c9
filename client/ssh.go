package client

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/sshlaunch"
)

// SSH is the Scheme of [user@]host:path, for which haul is started at the far end.
// As Options.Transport, it keeps the data inside ssh's own connection.
const SSH = "ssh"

// SSHOptions say how haul is started through ssh. The zero value runs `ssh HOST haul`.
type SSHOptions = sshlaunch.Options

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
		if path = strings.TrimLeft(path[1:], "/"); strings.HasPrefix(path, "~") || passwordPattern.MatchString(path) {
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

// checkLink is session.CheckLink for a job with these ends.
func checkLink(source, dest Location, o *Options) error {
	switch through := source.Scheme == SSH || dest.Scheme == SSH; {
	case through && o.Transport == SSH:
		return session.CheckLink("", o.Lanes)
	case o.Transport == SSH:
		return usage("--transport ssh is for a location such as host:path", "leave it out")
	}
	return session.CheckLink(o.Transport, o.Lanes)
}

// sshLogins are the far ends that have been started, by user and host.
type sshLogins struct {
	// listen has each take lanes, for jobs that follow the first.
	listen bool
	mu     sync.Mutex
	hosts  map[Location]*sshlaunch.Host
}

func (l *sshLogins) at(far Location) *sshlaunch.Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	if far = far.at(""); l.hosts[far] == nil {
		l.hosts[far] = new(sshlaunch.Host)
	}
	return l.hosts[far]
}

// shareLogin makes all that is done with these options, and with their copies, use one
// ssh login for each host until release is called. Within another such call it does nothing.
func (o *Options) shareLogin() (release func()) {
	if o.sshLogins != nil {
		return func() {}
	}
	o.sshLogins = &sshLogins{hosts: make(map[Location]*sshlaunch.Host)}
	return func() {
		for _, host := range o.sshLogins.hosts {
			host.Close()
		}
		o.sshLogins = nil
	}
}

// dialSSH needs shareLogin.
func (t *transfer) dialSSH(ctx context.Context, link session.DialOptions) (*session.Session, error) {
	const leastLoginTime = 30 * time.Second
	o := t.options
	return o.sshLogins.at(t.far).Dial(ctx, sshlaunch.Target{
		Options: o.SSH, User: t.far.User, Host: t.far.Host,
		Lanes: (link.Lanes != session.NoLanes || t.laneless || o.sshLogins.listen) && o.Transport != SSH, Via: o.Via, Bind: o.Bind,
		Privileged: o.AllowPrivileged, // a source too, whose login the destination may share
		AgainLimit: max(o.retryFor(), leastLoginTime),
	}, link)
}
