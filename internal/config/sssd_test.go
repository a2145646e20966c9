package config

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab/check"
)

func sssdReply(status uint32, note string) []byte {
	const domainName = 2
	if note == "" {
		return appendText(appendNumbers(nil, status, 1), domainName, "site")
	}
	return appendText(appendText(appendNumbers(nil, status, 2), domainName, "site"), sssdSystemInfo, note)
}

// answerOnce listens at a socket, and answers one client's two commands. The function that it returns removes the socket.
func answerOnce(t *testing.T, socket string, reply []byte) (stop func()) {
	listener, err := net.Listen("unix", socket)
	check.Must(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		for _, body := range [][]byte{appendNumbers(nil, sssdVersion), reply} {
			var header [4]uint32
			_ = binary.Read(conn, binary.NativeEndian, &header) // The client reports what fails.
			_, _ = io.CopyN(io.Discard, conn, int64(header[0])-sssdHeaderSize)
			_, _ = conn.Write(append(appendNumbers(nil, uint32(sssdHeaderSize+len(body)), header[1], 0, 0), body...))
		}
	}()
	return func() {
		check.Must(t, listener.Close())
		<-done
	}
}

func TestSSSDsLocksCountButNotRulesThatNeverNamedHaul(t *testing.T) {
	const systemError = 4
	type step struct {
		// reply is nil while SSSD does not run.
		reply []byte
		want  string
		fails bool
	}
	admitted, denied := sssdReply(pamSuccess, ""), sssdReply(pamPermissionDenied, "")
	locked := sssdReply(pamPermissionDenied, "The user account is locked on the server")
	for name, steps := range map[string][]step{
		"no SSSD":                   {{}},
		"a local account":           {{reply: sssdReply(pamUserUnknown, "")}, {reply: denied}},
		"rules that leave haul out": {{reply: denied}, {reply: locked, want: "is locked"}, {reply: denied}},
		"a list of services":        {{reply: sssdReply(pamPermissionDenied, "Access denied by authorized service attribute")}},
		"disabled in AD":            {{reply: sssdReply(pamPermissionDenied, "The user account is disabled on the AD server"), want: "is locked"}},
		"expired":                   {{reply: sssdReply(pamAccountExpired, ""), want: "has expired"}},
		"a password to change":      {{reply: sssdReply(pamNewTokenRequired, "")}},
		"a lock without a cause":    {{reply: admitted}, {reply: denied, want: "is locked"}, {reply: admitted}},
		"an outage while locked":    {{reply: locked, want: "is locked"}, {want: "is locked"}, {reply: sssdReply(systemError, ""), want: "is locked", fails: true}},
		"an outage while admitted":  {{reply: admitted}, {}, {reply: locked[:len(locked)-1], fails: true}},
	} {
		t.Run(name, func(t *testing.T) {
			dir, err := os.MkdirTemp("", "sssd") //nolint:usetesting // A socket's path must be short.
			check.Must(t, err)
			t.Cleanup(func() { check.Must(t, os.RemoveAll(dir)) })
			known := map[string]systemAccount{"ann": {blocked: "was locked in the shadow file"}}
			for i, step := range steps {
				s, stop := newSSSD(dir), func() {}
				s.socket = filepath.Join(dir, "pam")
				if step.reply != nil {
					stop = answerOnce(t, s.socket, step.reply)
				}
				found := map[string]systemAccount{"ann": {name: "ann"}}
				err := addRefusals(t.Context(), s.refusal, found, known)
				stop()
				known = found
				got := found["ann"].blocked
				if !strings.HasPrefix(got, step.want) || (got == "") != (step.want == "") || (err != nil) != step.fails {
					t.Errorf("step %d gave %q and %v, want %q", i, got, err, step.want)
				}
			}
		})
	}
}

func FuzzSSSDAnswer(f *testing.F) {
	f.Add(sssdReply(pamPermissionDenied, "a note"))
	f.Fuzz(func(t *testing.T, reply []byte) {
		answer, _ := parseSSSDAnswer(reply)
		for _, note := range answer.notes {
			if !strings.Contains(string(reply), note) {
				t.Errorf("the note %q is not in the reply", note)
			}
		}
	})
}
