package queue

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

const awkwardName = "x\r\nBcc: all@example.org\n\n.\n$(touch made) `touch made` '\" \x1b[2J \xff"

func TestTheProgramGetsTheRecordEvenIfItsFirstRunIsCutShort(t *testing.T) {
	got := filepath.Join(t.TempDir(), "got")
	q := open(t, fastDir(t), Options{Settings: Settings{Notify: []string{"sh", "-c", `touch "$0"; sleep 600`, got}}})
	id := submit(t, q.As("ann"), Submission{Name: awkwardName, Secrets: []byte("secret")})
	stop := start(t, q, executor{})
	for _, err := os.Stat(got); err != nil; _, err = os.Stat(got) {
		time.Sleep(time.Millisecond)
	}
	stop()
	q.Configure(Settings{Notify: []string{"tee", "-a", got}})
	q.RunUntilIdle(t.Context(), executor{})
	q.RunUntilIdle(t.Context(), executor{})
	data, err := os.ReadFile(got)
	check(t, err)
	var o map[string]any
	check(t, json.Unmarshal(data, &o))
	exact := base64.StdEncoding.EncodeToString([]byte(awkwardName))
	if o["type"] != "job" || o["id"] != id || o["state"] != "succeeded" || o["name_base64"] != exact || strings.Contains(string(data), "secret") {
		t.Errorf("the program got %s", data)
	}
}

func TestAFailureOfTheProgramBecomesAnEvent(t *testing.T) {
	for want, program := range map[string][]string{
		"exit status 3: no mailer": {"sh", "-c", "echo no mailer >&2; exit 3"},
		"no such file":             {filepath.Join(t.TempDir(), "missing")},
		"killed after":             {"sh", "-c", "sleep 600; true"},
	} {
		o := Options{IsPersonal: true, OnProblem: func(error) {}}
		if want == "killed after" {
			o.NotifyTimeout = 20 * time.Millisecond
		}
		q := open(t, fastDir(t), o)
		id := submit(t, q.As("ann"), Submission{Notify: program})
		q.RunUntilIdle(t.Context(), executor{})
		if events := wantState(t, q, id, Succeeded).Events; !strings.Contains(events[len(events)-1].Detail, want) {
			t.Errorf("want %q in %+v", want, events)
		}
	}
}

// runExample runs a program of packaging/notify in an empty directory, and checks that it makes no file there.
func runExample(t *testing.T, r Record, name string, args ...string) error {
	program := filepath.Join(lab.ModuleDir(t), "packaging/notify", name)
	dir := t.TempDir()
	err := runNotify(context.Background(), append([]string{"sh", "-c", `cd "$0" && exec "$@"`, dir, program}, args...), time.Minute, r)
	if names, _ := readNames(dir); len(names) > 0 {
		t.Errorf("a name has become a command, which made %q", names)
	}
	return err
}

func awkwardRecord() Record {
	r := sampleRecord()
	r.Name, r.Source, r.Dest, r.Error.Cause, r.Events[0].Path = awkwardName, awkwardName, awkwardName, awkwardName, awkwardName
	return r
}

func TestTheMailExample(t *testing.T) {
	lab.NeedProgram(t, "jq")
	sendmail := filepath.Join(t.TempDir(), "sendmail")
	check(t, os.WriteFile(sendmail, []byte("#!/bin/sh\necho \"$@\" >\"$0.args\"\ncat >\"$0.mail\"\n"), 0o700))
	t.Setenv("SENDMAIL", sendmail)
	r := awkwardRecord()
	for argument, to := range map[string]string{"@example.org": "ann@example.org", "ops@example.org": "ops@example.org"} {
		check(t, runExample(t, r, "mail", argument))
		args, _ := os.ReadFile(sendmail + ".args")
		data, _ := os.ReadFile(sendmail + ".mail")
		message, err := mail.ReadMessage(strings.NewReader(string(data)))
		check(t, err)
		body, err := io.ReadAll(base64.NewDecoder(base64.StdEncoding, message.Body))
		check(t, err)
		if h := message.Header; string(args) != "-i -- "+to+"\n" || h.Get("To") != to || h.Get("Bcc") != "" || h.Get("Subject") != "haul job "+r.ID+": partial" {
			t.Errorf("sendmail %s got %v", args, h)
		}
		if text := string(body); strings.Count(text, `\nBcc:`) != 5 || strings.Contains(text, "\nBcc") || strings.Contains(text, "\x1b") {
			t.Errorf("the body is %s", text)
		}
	}
	for _, r.User = range []string{awkwardName, "ann\n", "-oQ", "a,b", "|program", ""} {
		if err := runExample(t, r, "mail", "@example.org"); err == nil || !strings.Contains(err.Error(), "no mail address") {
			t.Errorf("mail to %q: %v", r.User, err)
		}
	}
}

func TestTheWebhookExample(t *testing.T) {
	lab.NeedProgram(t, "curl")
	t.Setenv("no_proxy", "*")
	var posts journal[Object]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var o Object
		if r.URL.Path != "/hook" || r.Header.Get("Content-Type") != "application/json" || json.NewDecoder(r.Body).Decode(&o) != nil {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		posts.add(o)
	}))
	defer server.Close()
	config := filepath.Join(t.TempDir(), "webhook.curl")
	for path, works := range map[string]bool{"/hook": true, "/missing": false} {
		check(t, os.WriteFile(config, []byte("url = "+server.URL+path+"\n"), fileMode))
		if err := runExample(t, awkwardRecord(), "webhook", config); (err == nil) != works {
			t.Errorf("%s: %v", path, err)
		}
	}
	if got := posts.all(); len(got) != 1 || string(got[0].ExactName) != awkwardName {
		t.Errorf("posted %+v", got)
	}
}
