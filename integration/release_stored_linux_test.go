package integration

import (
	byteorder "encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// stop ends a server in good order.
func (s *server) stop() {
	must(s.t, s.cmd.Process.Signal(syscall.SIGINT))
	<-s.exited
}

// holding returns the server as the holder of another token sees it.
func (s *server) holding(token string) *server {
	held := *s
	held.tokenFile = filepath.Join(tempDir(s.t), "token")
	write(s.t, held.tokenFile, []byte(token))
	return &held
}

func TestTheReleasesTokensAndKeyStillAdmit(t *testing.T) {
	t.Parallel()
	old, source, dir := released(t), tempDir(t), tempDir(t)
	write(t, source+"/f", []byte("text"))
	write(t, dir+"/open/f", []byte("text"))
	first := serve(t, old, dir)
	master, err := os.ReadFile(first.tokenFile)
	must(t, err)
	reader := printed(t, old("token", "new", "--token-file", first.tokenFile, "--path=open", "--rights=read", "--expires=1d", "--note=a reader"))
	password := printed(t, old("token", "ftp", "--token-file", first.tokenFile))
	first.stop()

	s := serve(t, direct, dir, "--token-file", first.tokenFile, "--allow-clear-ftp")
	s.holding(string(master)).run("sync", source, s.url("in")).want(0)
	s.holding(reader).run("verify", source, s.url("open")).want(0)
	s.holding(reader).run("sync", source, s.url("open/in")).want(5)
	s.holding(reader).run("ls", s.url("in")).want(5)
	(&ftpSite{server: s, t: t, password: password}).loggedIn()

	_, row, _ := strings.Cut(printed(t, direct("token", "ls", "--token-file", first.tokenFile)), "\n")
	if !strings.Contains(row, "a reader") {
		t.Fatalf("the token is listed as %q", row)
	}
	printed(t, direct("token", "revoke", "--token-file", first.tokenFile, strings.Fields(row)[0]))
	s.holding(reader).run("ls", s.url("open")).want(5)
}

// releasedSettings has every key of the release that needs no other file or port.
const releasedSettings = `state_dir = "state"
peers = ["127.0.0.1"]
allow_clear = true
quic_ports = "none"
drain = "30s"
[log]
format = "json"
audit_file = "audit"
[ftp]
allow_clear = true
[limits]
memory = "1GiB"
sessions = 100
bandwidth = "10Gbit/s"
login_attempts = 20
user = { sessions = 50, memory = "512MiB", bandwidth = "1GB/s" }
[workers]
max = 4
min = 1
spare = 1
sessions = 8
queue = 16
idle = "10s"
keep_warm = "1m"
[users.ann]
account = "nobody"
password = %q
groups = ["staff"]
[users.anonymous]
[exports.data]
path = "data"
write = ["@staff"]
read = ["anonymous"]
`

func TestTheReleasesSiteStillServes(t *testing.T) {
	t.Parallel()
	old, source := released(t), tempDir(t)
	write(t, source+"/f", []byte("text"))
	passwd := old("passwd")
	passwd.Stdin = strings.NewReader("open sesame\n")
	settings := fmt.Sprintf(releasedSettings, printed(t, passwd))
	s := newSite(t, "data").start(t, old, settings)
	token := printed(t, old("token", "new", "--config", s.config, "--user=ann"))
	certificate, err := os.ReadFile(s.path("state/certificate.pem"))
	must(t, err)
	trusted := filepath.Join(tempDir(t), "certificate.pem")
	write(t, trusted, certificate)
	s.stop()

	s.start(t, direct, settings)
	s.holding(token).run("sync", source, s.url("data/in")).want(0)
	withPassword := func(args ...string) *exec.Cmd {
		cmd := direct(append(args, "--ca-file", trusted)...)
		cmd.Env = append(cmd.Environ(), "HAUL_PASSWORD=open sesame")
		return cmd
	}
	run(t, withPassword, "verify", source, "haul://ann@"+s.address+"/data/in").want(0)
}

func TestTheReleasesPlanKeepsItsLags(t *testing.T) {
	t.Parallel()
	old, r := released(t), newPlanRig(t, nil)
	r.write("exclude = [\"*.tmp\"]\ndelete = true\nmax_delete = 10", "fan_out = 2\ncompress = true\nbandwidth = \"1Gbit/s\"")
	write(t, r.source+"/f", []byte("text"))
	r.launch = old
	r.begin().copies(0, "current current current")

	// Only the state file knows when a copy that is down was current.
	r.hosts[2].stop()
	r.launch = direct
	if down := r.begin().copies(3, "current current down")[2]; down.Lag == nil {
		t.Error("the copy that is down counts as never current")
	}
}

// journalled returns how many bytes from the file's start the one journal in dir lists.
func journalled(dir string) int64 {
	names, _ := filepath.Glob(filepath.Join(dir, ".haul-*.jrnl"))
	journal, _ := os.ReadFile(strings.Join(names, ""))
	if len(journal) < 44 || byteorder.BigEndian.Uint64(journal[20:]) != 0 {
		return 0
	}
	return int64(byteorder.BigEndian.Uint64(journal[28:]))
}

func TestTodayCarriesOnWhatTheReleaseStaged(t *testing.T) {
	t.Parallel()
	const size = 17 << 20 // enough for a journal
	old := released(t)
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "interrupted": syscall.SIGINT} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRoute(t, func(t *testing.T, r route) {
				source, dest := tempDir(t), tempDir(t)
				write(t, source+"/large", randomBytes(1, size))
				l := r.connect(t, old, source, dest)
				job := start(t, l.launch("sync", l.from, l.to, "--bwlimit=1MB/s", "--retry-for=0"))
				var kept int64
				eventually(t, "a part is in the journal", func() bool {
					kept = journalled(dest) >> 20 << 20 // what is kept is compared in whole chunks
					return kept > 0
				})
				receiver := job
				if r == push {
					receiver = l.server.process
				}
				if signal == syscall.SIGKILL {
					receiver.killAtOnce()
				} else {
					must(t, receiver.cmd.Process.Signal(signal))
				}
				<-receiver.exited
				<-job.exited

				if sent := r.connect(t, direct, source, dest).sync().want(0).BytesSent; sent > size-kept {
					t.Errorf("the rerun sent %d bytes, though only %d were missing", sent, size-kept)
				}
				wantMirror(t, source, dest)
			})
		})
	}
}

func TestTodayResumesAnFTPUploadThatTheReleaseNoted(t *testing.T) {
	t.Parallel()
	old, dir := released(t), tempDir(t)
	write(t, dir+"/f", []byte("the old version"))
	first := serve(t, old, dir, "--allow-clear-ftp")
	s := &ftpSite{server: first, t: t, password: printed(t, old("token", "ftp", "--token-file", first.tokenFile))}
	c := s.loggedIn()
	c.do("TYPE I", 200)
	c.do("ALLO 12", 200)
	data := dialFTPFrom(t, ftpClientHost, c.passive())
	c.do("STOR f", 150)
	_, err := data.Write([]byte("first "))
	must(t, err)
	must(t, data.Close())
	c.want(4) // less has come than was announced
	first.stop()

	s.server = serve(t, direct, dir, "--allow-clear-ftp", "--token-file", first.tokenFile)
	c = s.loggedIn()
	c.do("TYPE I", 200)
	c.do("SIZE f", 551)
	address := c.passive()
	c.do("REST 6", 350)
	c.exchange(address, "STOR f", "second")
	want := tempDir(t)
	write(t, want+"/f", []byte("first second"))
	wantContents(t, want, dir)
}

func TestTodayResumesAnUploadThatTheReleaseLeftOnAnFTPServer(t *testing.T) {
	t.Parallel()
	old, f := released(t), foreignHaul(t)
	source, dest, from, to := f.ends(push)
	write(t, source+"/large", randomBytes(1, foreignLarge))
	f.settle(source)
	cmd := f.launch("sync", from, to, "--bwlimit=3MB/s")
	cmd.Path = old().Path
	job := start(t, cmd)
	eventually(t, "a part has arrived", func() bool {
		names, _ := filepath.Glob(dest + "/.haul-*.part")
		for _, name := range names {
			if info, err := os.Stat(name); err == nil && info.Size() >= 5<<20 {
				return true
			}
		}
		return false
	})
	must(t, job.cmd.Process.Kill())
	<-job.exited

	if sent := f.run("sync", from, to).want(0).BytesSent; sent >= foreignLarge {
		t.Errorf("the rerun sent all %d bytes", sent)
	}
	wantContents(t, source, dest)
}

func TestTodayFinishesWhatTheReleasesShardsBegan(t *testing.T) {
	t.Parallel()
	old := released(t)
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := mixedTree(t), tempDir(t)
		write(t, source+"/data/large", randomBytes(1, shardHuge))
		first := r.connect(t, old, source, dest)
		first.shardAlone(0, 3).want(3)
		first.shardAlone(1, 3).want(3)

		if sent := r.connect(t, direct, source, dest).shardAlone(2, 3).want(0).BytesSent; sent > shardHuge/2 {
			t.Errorf("the last of three shards sent %d bytes of about %d", sent, shardHuge)
		}
		wantMirror(t, source, dest)
	})
}
