package integration

import (
	"os"
	"path/filepath"
	"testing"

	haulserver "haul/server"
)

// holderOf makes a token with some rights, and returns the server as its holder sees it.
func (s *server) holderOf(rights string) *server {
	held := *s
	held.tokenFile = filepath.Join(tempDir(s.t), "token")
	write(s.t, held.tokenFile, []byte(printed(s.t, direct("token", "new", "--token-file", s.tokenFile, "--rights", rights))))
	return &held
}

func TestALoginThatMayOnlyWriteResumesOnlyItsOwnData(t *testing.T) {
	t.Parallel()
	const size = 12 << 20
	for name, c := range map[string]struct {
		// second is empty if the first token is used again.
		first, second string
		resumes       bool
	}{
		"its own":                   {"write", "", true},
		"another's who only writes": {"write", "write", false},
		"another's who reads":       {"read,write", "write", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, s := tempDir(t), serve(t, direct, tempDir(t))
			write(t, filepath.Join(source, "file"), randomBytes(1, size))
			client := s.holderOf(c.first)
			cut := client.begin("sync", "--bwlimit=2MB/s", source, s.url(""))
			options := haulserver.Options{TokenFile: s.tokenFile}
			eventually(t, "3 MiB have arrived", func() bool { return awaitJobs(t, options, 1).Jobs[0].BytesSent > 3<<20 })
			must(t, cut.cmd.Process.Signal(os.Interrupt))
			awaitIdle(t, s)
			if c.second != "" {
				client = s.holderOf(c.second)
			}
			sent := client.run("sync", source, s.url("")).want(0).BytesSent
			if resumed := sent < size; resumed != c.resumes {
				t.Errorf("the second job sent %d of %d bytes", sent, size)
			}
			wantMirror(t, source, s.dir)
		})
	}
}
