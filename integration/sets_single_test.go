package integration

import (
	"strings"
	"testing"
)

func TestAJobOfOneFileSaysThatItReplacesAMember(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, dest+"/a.visit", []byte("member\n"))
	for name, wantNotice := range map[string]bool{"member": true, "other": false} {
		write(t, dest+"/"+name, []byte("old"))
		write(t, source+"/"+name, []byte("newer"))
		result := run(t, direct, "cp", source+"/"+name, dest+"/"+name)
		result.want(0)
		if strings.Contains(result.stderr, "a.visit") != wantNotice {
			t.Errorf("replacing %s printed %q", name, result.stderr)
		}
		wantTree(t, dest, map[string]string{name: "newer"})
	}
}
