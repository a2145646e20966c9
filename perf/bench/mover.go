//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"haul/internal/lab"
)

// A mover is a tool under test, with any client flags that were asked for.
type mover struct {
	name  string
	flags []string
	old   bool // it runs the second haul binary
	tool
}

// A tool knows how to start one program's server and client.
type tool struct {
	peerPrograms []string // what must be installed; none for haul
	port         uint16
	// commands is nil for a tool that crosses no link, and copyCommand for one that is not run for a local copy.
	commands    func(c runConfig, flags []string) (server, client []string, err error)
	copyCommand func(c runConfig, flags []string) []string
}

// A runConfig describes one run of one mover.
type runConfig struct {
	row
	haul     string // the binary
	src, dst string
	scratch  string // for keys and settings
	server   netip.AddrPort
}

var tools = map[string]tool{
	"haul": {port: 4285, commands: haulCommands, copyCommand: haulCopyCommand},
	"haul-clear": {port: 4285, commands: func(c runConfig, flags []string) ([]string, []string, error) {
		return haulCommands(c, append([]string{"--clear"}, flags...))
	}},
	"gridftp":   {peerPrograms: []string{"globus-gridftp-server", "globus-url-copy"}, port: 2811, commands: gridFTPCommands},
	"rsync":     {peerPrograms: []string{"rsync"}, port: 8730, commands: rsyncCommands},
	"rsync-ssh": {peerPrograms: []string{"rsync", "ssh", "sshd", "ssh-keygen"}, port: 2222, commands: rsyncSSHCommands},
	"cp":        {peerPrograms: []string{"cp"}, copyCommand: cpCommand},
}

func parseMover(spec string) (mover, error) {
	name, flags, _ := strings.Cut(spec, ":")
	t, ok := tools[name]
	if !ok {
		return mover{}, fmt.Errorf("unknown mover %q: use haul, haul-clear, gridftp, rsync, rsync-ssh or cp", name)
	}
	return mover{name: spec, flags: strings.Fields(flags), tool: t}, nil
}

func (t tool) isHaul() bool { return t.peerPrograms == nil }

// isUnderTest is false for all that haul is compared with: the peers, and the second binary.
func (m mover) isUnderTest() bool { return m.isHaul() && !m.old }

func (t tool) suits(l link) bool {
	if l.absent {
		return t.copyCommand != nil
	}
	return t.commands != nil
}

// withOldHauls returns the movers, with each haul followed by its twin that runs the second binary.
func withOldHauls(movers []mover) []mover {
	var all []mover
	for _, m := range movers {
		all = append(all, m)
		if m.isHaul() {
			m.name, m.old = "old-"+m.name, true
			all = append(all, m)
		}
	}
	return all
}

// dropMissing returns the rows without the peers that are not installed, and
// reports each of those once.
func dropMissing(rows []row, out *report) []row {
	told := map[string]bool{}
	missing := func(m mover) bool {
		for _, program := range m.peerPrograms {
			if _, err := exec.LookPath(program); err != nil {
				if !told[m.name] {
					out.printf("%s is left out: %s is not on PATH\n", m.name, program)
				}
				told[m.name] = true
				return true
			}
		}
		return false
	}
	var kept []row
	for _, r := range rows {
		r.movers = slices.DeleteFunc(slices.Clone(r.movers), missing)
		if len(r.movers) > 0 {
			kept = append(kept, r)
		}
	}
	return kept
}

// served returns the directory at the server's end.
func (c runConfig) served() string {
	if c.pull {
		return c.src
	}
	return c.dst
}

// operands returns the client's source and destination, given how it names the
// served directory and what it puts before a local path.
func (c runConfig) operands(remote, localPrefix string) []string {
	if c.pull {
		return []string{remote, localPrefix + c.dst + "/"}
	}
	return []string{localPrefix + c.src + "/", remote}
}

func haulCommands(c runConfig, flags []string) (server, client []string, err error) {
	token := filepath.Join(c.scratch, "token")
	server = []string{c.haul, "serve", c.served(), "--listen", c.server.String(), "--token-file", token, "--allow-clear"}
	client = slices.Concat([]string{c.haul, "sync", "--token-file", token}, flags, c.operands("haul://"+c.server.String()+"/", ""))
	return server, client, nil
}

func haulCopyCommand(c runConfig, flags []string) []string {
	return slices.Concat([]string{c.haul, "sync"}, flags, []string{c.src + "/", c.dst + "/"})
}

func cpCommand(c runConfig, flags []string) []string {
	return slices.Concat([]string{"cp", "-R"}, flags, []string{c.src + "/.", c.dst + "/"})
}

func gridFTPCommands(c runConfig, flags []string) (server, client []string, err error) {
	const block = "4194304"
	if len(flags) == 0 {
		flags = gridFTPFlags(c.row)
	}
	host := c.server.Addr().String()
	server = []string{
		"globus-gridftp-server", "-aa", "-anonymous-user", "nobody", "-blocksize", block,
		"-control-interface", host, "-data-interface", host, "-p", strconv.Itoa(int(c.server.Port())),
	}
	client = slices.Concat([]string{"globus-url-copy", "-r", "-cd", "-fast", "-bs", block}, flags,
		c.operands("ftp://"+c.server.String()+c.served()+"/", "file://"))
	return server, client, nil
}

// gridFTPFlags tunes GridFTP as its user would have to: streams (-p) for one
// file, and pipelined, concurrent transfers (-pp, -cc) for many.
func gridFTPFlags(r row) []string {
	far := r.link.RTT >= 50*time.Millisecond
	stock, lossy := r.link.Hosts != lab.Tuned, r.link.Loss > 0
	files, bytes := r.workload.Size()
	if files == 1 {
		streams := 4
		switch {
		case far && stock && lossy:
			streams = 64
		case far && stock:
			streams = 12
		case far && !lossy:
			streams = 1
		}
		return []string{"-p", strconv.Itoa(streams)}
	}
	small := bytes/int64(files) < 1<<20
	transfers := 16
	switch {
	case r.link.loopback && small:
		transfers = 4
	case r.link.loopback:
		transfers = 2
	case far && (small || stock && lossy):
		transfers = 128
	case far:
		transfers = 64
	}
	return []string{"-p", "1", "-pp", "-cc", strconv.Itoa(transfers)}
}

func rsyncCommands(c runConfig, flags []string) (server, client []string, err error) {
	config := filepath.Join(c.scratch, "rsyncd.conf")
	settings := fmt.Sprintf("[data]\npath = %s\nuse chroot = no\nread only = no\nuid = 0\ngid = 0\n", c.served())
	server = []string{
		"rsync", "--daemon", "--no-detach", "--config", config, "--log-file", "/dev/stderr",
		"--address", c.server.Addr().String(), "--port", strconv.Itoa(int(c.server.Port())),
	}
	client = slices.Concat([]string{"rsync", "-aW"}, flags, c.operands("rsync://"+c.server.String()+"/data/", ""))
	return server, client, os.WriteFile(config, []byte(settings), 0o600)
}

func rsyncSSHCommands(c runConfig, flags []string) (server, client []string, err error) {
	sshd, err := exec.LookPath("sshd") // it insists on an absolute path
	if err != nil {
		return nil, nil, err
	}
	// sshd confines itself here, but leaves making the directory to its service.
	if err := os.MkdirAll("/run/sshd", 0o755); err != nil {
		return nil, nil, err
	}
	key := filepath.Join(c.scratch, "key") // both the host's and the user's
	if out, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).CombinedOutput(); err != nil {
		return nil, nil, fmt.Errorf("ssh-keygen: %w: %s", err, out)
	}
	server = []string{
		sshd, "-D", "-e", "-f", os.DevNull, "-h", key, "-o", "ListenAddress=" + c.server.String(),
		"-o", "AuthorizedKeysFile=" + key + ".pub", "-o", "StrictModes=no", "-o", "PidFile=none",
	}
	// AES-GCM is ssh's fastest cipher on processors with AES instructions.
	ssh := fmt.Sprintf("ssh -F %[1]s -i '%[2]s' -p %[3]d -c aes128-gcm@openssh.com"+
		" -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=%[1]s", os.DevNull, key, c.server.Port())
	client = slices.Concat([]string{"rsync", "-aW", "-e", ssh}, flags, c.operands(c.server.Addr().String()+":"+c.served()+"/", ""))
	return server, client, nil
}
