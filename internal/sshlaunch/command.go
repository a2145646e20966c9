// Package sshlaunch starts haul on another host with the system's ssh, and also implements that far end.
// docs/dev/protocol-transports.md describes their protocol.
package sshlaunch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"haul/internal/job"
	"haul/internal/transport"
	"haul/zerocopy"
)

// Command is the far end's hidden command. Clients of every version run it by this name.
const Command = "ssh-end"

// version is the newest version of the channel's protocol. Each end speaks all older ones too.
const version = 1

// Options say how haul is started on another host.
type Options struct {
	// Shell is the program that logs in, with its arguments. Spaces separate them, and
	// quotes keep them together, as in rsync's -e. No shell reads it. Empty is "ssh".
	Shell string
	// RemoteHaul is the path of haul on the far host. Empty looks in its PATH, and then in ~/.local/bin.
	RemoteHaul string
	// Ports, as A-B or A, are those on which the far end may take lanes. Empty is any.
	Ports string
	// Stderr, unless nil, gets what ssh and the far host say, with control characters spelt out.
	Stderr io.Writer
}

// Check refuses options with which no login could be started.
func (o Options) Check() error {
	_, err := newCommandLine(&Target{Options: o, Host: "host"})
	return err
}

// settings are what the far end's arguments tell it.
type settings struct {
	version int
	// listen asks for a port for lanes, and everywhere for that port to be open on all addresses.
	listen, everywhere bool
	ports              transport.Ports
	privileged, stay   bool
	marking            zerocopy.Marking
}

func (s settings) words() []string {
	words := []string{Command, strconv.Itoa(s.version)}
	add := func(wanted bool, word string) {
		if wanted {
			words = append(words, word)
		}
	}
	add(s.listen, "listen")
	add(s.everywhere, "everywhere")
	add(s.ports.Count > 0, "ports="+s.ports.String())
	add(s.privileged, "privileged")
	add(s.stay, "stay")
	if class := s.marking.TrafficClass; class != nil {
		words = append(words, "rdma-class="+strconv.Itoa(*class))
	}
	if level := s.marking.ServiceLevel; level != nil {
		words = append(words, "rdma-level="+strconv.Itoa(*level))
	}
	return words
}

// parseSettings ignores arguments that it does not know, which come from newer clients.
func parseSettings(args []string) (s settings, err error) {
	if len(args) > 0 {
		s.version, _ = strconv.Atoi(args[0])
	}
	s.listen, s.everywhere, s.privileged = slices.Contains(args, "listen"), slices.Contains(args, "everywhere"), slices.Contains(args, "privileged")
	s.stay = slices.Contains(args, "stay")
	for _, word := range args {
		if ports, ok := strings.CutPrefix(word, "ports="); ok {
			s.ports, err = transport.ParsePorts(ports)
		}
	}
	s.marking = zerocopy.Marking{TrafficClass: numberAfter("rdma-class=", args), ServiceLevel: numberAfter("rdma-level=", args)}
	if s.version < 1 || err != nil {
		return s, job.Usage(Command+" is what haul runs at the far end of ssh", "give a location such as host:path to another command")
	}
	return s, nil
}

// numberAfter returns the number that follows prefix in an argument, or nil if there is none.
func numberAfter(prefix string, args []string) *int {
	for _, word := range args {
		text, found := strings.CutPrefix(word, prefix)
		if number, err := strconv.Atoi(text); found && err == nil {
			return &number
		}
	}
	return nil
}

// greeting is the far end's first frame, in JSON.
type greeting struct {
	Version int `json:"version"`
	// Address is its own end of ssh's connection, if it knows that.
	Address netip.Addr `json:"address,omitzero"`
	// Port accepts TCP lanes. If it is 0, NoPort says why.
	Port   uint16 `json:"port,omitempty"`
	NoPort string `json:"no_port,omitempty"`
}

// splitWords splits a command as rsync does. A backslash is an ordinary character. Inside quotes, a doubled quote stands
// for one.
func splitWords(text string) (words []string, err error) {
	var word []byte
	var quote byte
	begun := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote == 0 && c == ' ':
			if begun {
				words, word, begun = append(words, string(word)), nil, false
			}
		case quote == 0 && (c == '\'' || c == '"'):
			quote, begun = c, true
		case quote == 0 || c != quote:
			word, begun = append(word, c), true
		case i+1 < len(text) && text[i+1] == quote:
			word, i = append(word, c), i+1
		default:
			quote = 0
		}
	}
	if begun {
		words = append(words, string(word))
	}
	if quote != 0 {
		return nil, job.Usage(fmt.Sprintf("the command of -e lacks a closing %c", quote), "add it")
	} else if len(words) == 0 || words[0] == "" {
		return nil, job.Usage("the command of -e names no program", "write one such as 'ssh -p 2222'")
	}
	return words, nil
}

// shellWord makes one word of a program's path, for sh, csh and fish alike. A first ~/ keeps its meaning.
func shellWord(path string) (string, error) {
	if strings.HasPrefix(path, "-") || strings.ContainsFunc(path, unicode.IsControl) {
		return "", job.Usage("--remote-haul starts with - or holds a control character", "give the path of haul on the far host")
	}
	var word []byte
	for i, c := range []byte(path) {
		plain := c > unicode.MaxASCII || unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c)) || strings.IndexByte("/._-", c) >= 0
		if !plain && (i > 0 || !strings.HasPrefix(path, "~/")) {
			word = append(word, '\\')
		}
		word = append(word, c)
	}
	return string(word), nil
}

// widerPath is the argument with which env adds ~/.local/bin to the far host's PATH. Its quotes suit sh, csh and fish. A program
// that passes its arguments on without a shell, such as `docker exec`, leaves PATH as it is, since the name then begins with a quote.
const widerPath = `"PATH=$PATH":"$HOME/.local/bin"`

// commandLine starts the far end.
type commandLine struct {
	// shell is the command line up to the host, and far is the command that runs there.
	shell []string
	host  string
	far   []string
	// These are as in Target.
	unattended bool
	dir        string
}

func newCommandLine(t *Target) (c commandLine, err error) {
	if t.Host == "" || strings.HasPrefix(t.Host, "-") || strings.HasPrefix(t.User, "-") {
		return c, job.Usage("ssh would take a host or user that starts with - for an option", "correct the location")
	}
	s := settings{version: version, listen: t.Lanes, everywhere: t.Lanes && len(t.Via) > 0, privileged: t.Privileged, stay: t.Far.Stays, marking: t.RDMAMarking}
	if t.Ports != "" {
		s.ports, err = transport.ParsePorts(t.Ports)
		if err != nil {
			return c, job.Usage("--ports: "+err.Error(), "give one such as 50000-50100")
		}
	}
	program := []string{"env", widerPath, "haul"}
	if t.Far.Command != "" {
		program = []string{t.Far.Command}
	} else if t.RemoteHaul != "" {
		word, err := shellWord(t.RemoteHaul)
		if err != nil {
			return c, err
		}
		program = []string{word}
	}
	c.shell, err = splitWords(cmp.Or(t.Shell, "ssh"))
	if err != nil {
		return c, err
	}
	if t.User != "" {
		c.shell = append(c.shell, "-l", t.User)
	}
	if c.isOpenSSH() { // Like scp, this turns off what a configuration holds for interactive logins.
		c.shell = append(c.shell, "-T", "-x", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oRemoteCommand=none")
	}
	if c.isOpenSSH() && t.Unattended {
		c.shell = append(c.shell, "-oBatchMode=yes", "-oControlPath=none")
	}
	c.unattended, c.dir = t.Unattended, t.Dir
	c.host, c.far = t.Host, append(program, s.words()...)
	return c, nil
}

func (c commandLine) isOpenSSH() bool { return filepath.Base(c.shell[0]) == "ssh" }

// command returns the program that logs in, which ends with ctx.
// Unless it is unattended, it stays in this process group, so that it can prompt on the terminal.
func (c commandLine) command(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.shell[0], c.args()...)
	cmd.WaitDelay = stderrLimit
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // SIGTERM lets ssh restore the terminal after a prompt.
	cmd.Dir = c.dir
	if c.unattended {
		cmd.Env, cmd.SysProcAttr = WithoutSession(cmd.Environ()), &syscall.SysProcAttr{Setsid: true}
	}
	return cmd
}

// WithoutSession removes from an environment the ways to log in that end with the user's session.
func WithoutSession(environment []string) []string {
	return slices.DeleteFunc(environment, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "SSH_") || slices.Contains([]string{"DISPLAY", "WAYLAND_DISPLAY", "KRB5CCNAME"}, name)
	})
}

// WithAbsoluteProgram returns the options with the whole path of Shell's program, for a process that has another PATH.
func (o Options) WithAbsoluteProgram() Options {
	words, err := splitWords(o.Shell)
	if err != nil {
		return o
	}
	if found, err := exec.LookPath(words[0]); err == nil {
		words[0], _ = filepath.Abs(found)
	}
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", "''") + "'"
	}
	o.Shell = strings.Join(words, " ")
	return o
}

// cannotRun is the error for a program that did not start.
func (c commandLine) cannotRun(err error) error {
	return job.Usage("cannot run "+c.shell[0]+": "+cmp.Or(errors.Unwrap(err), err).Error(), "install OpenSSH's client, or name another program with -e")
}

func (c commandLine) args() []string { return slices.Concat(c.shell[1:], []string{c.host}, c.far) }
