package integration

import (
	"fmt"
	"strings"
	"testing"
)

func TestAJobOfOneFileSaysThatItReplacesAMember(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, dest+"/a.visit", []byte("member\n"))
	for name, wantNotice := range map[string]bool{"member": true, "other": false} {
		write(t, dest+"/"+name, []byte("old"))
		write(t, source+"/new", []byte("newer"))
		notices := fmt.Sprint(run(t, direct, "cp", source+"/new", dest+"/"+name).want(0).ofType("notice"))
		if strings.Contains(notices, "a.visit") != wantNotice {
			t.Errorf("replacing %s printed %q", name, notices)
		}
		wantTree(t, dest, map[string]string{name: "newer"})
	}
}
