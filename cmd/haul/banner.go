package main

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"haul/internal/job"
	"haul/internal/run"
)

// banner is what a server prints when it is ready. It never holds the secret.
type banner struct {
	dir          string
	readOnly     bool
	address      string // It is as the listener reports it.
	hostname     string
	tokenFile    string
	tokenCreated bool
}

func (b banner) String() string {
	access, origin := "", "existing"
	if b.tokenCreated {
		origin = "new"
	}
	token := "--token-file " + shellQuote(b.tokenFile)
	top := b.location("")
	example := "mydata " + top
	if b.readOnly {
		access, example = " read-only", b.location("mydata")+" ."
	}
	return fmt.Sprintf(`Serving %s%s, listening on %s
Token file (%s): %s
Keep it secret, and copy it to each client's host. Then, for example:

  haul ls %s %s
  haul cp -r %s %s

`, job.Printable(b.dir), access, b.address, origin, job.Printable(b.tokenFile), token, top, token, example)
}

// location is a path on this server, quoted for a shell.
func (b banner) location(path string) string {
	host := b.address
	if addr, err := netip.ParseAddrPort(host); err == nil && addr.Addr().IsUnspecified() {
		host = net.JoinHostPort(cmp.Or(b.hostname, "localhost"), strconv.Itoa(int(addr.Port())))
	}
	return shellQuote(run.Location{Host: host, Path: path}.String())
}

var shellSafe = regexp.MustCompile(`^[A-Za-z0-9_./:@+,-]+$`)

// shellQuote returns s as one word of a POSIX shell.
func shellQuote(s string) string {
	if shellSafe.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
