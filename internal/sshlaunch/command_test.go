package sshlaunch

import (
	"errors"
	"net/netip"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/zerocopy"
)

func TestSplitWords(t *testing.T) {
	for text, want := range map[string][]string{
		"  ssh  -p 22 ":               {"ssh", "-p", "22"},
		`ssh -o "ProxyCommand=a 'b'"`: {"ssh", "-o", "ProxyCommand=a 'b'"},
		`a\ 'it''s' "" $(b)`:          {`a\`, "it's", "", "$(b)"},
		"ssh 'open":                   nil,
		" ":                           nil,
		"'' a":                        nil,
	} {
		if got, err := splitWords(text); !slices.Equal(got, want) || errors.Is(err, job.ErrUsage) != (want == nil) {
			t.Errorf("splitWords(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzSplitWords(f *testing.F) {
	f.Add(`ssh -o "a 'b'" 'it''s' ""`)
	f.Fuzz(func(t *testing.T, text string) {
		words, err := splitWords(text)
		if err != nil {
			return
		}
		var quoted string
		for _, word := range words {
			quoted += " '" + strings.ReplaceAll(word, "'", "''") + "'"
		}
		if again, err := splitWords(quoted); !slices.Equal(again, words) {
			t.Fatalf("%q reads back as %q, %v", words, again, err)
		}
	})
}

func TestTheFarShellTakesTheProgramForOneWord(t *testing.T) {
	var printable []byte
	for c := byte(' '); c <= '~'; c++ {
		printable = append(printable, c)
	}
	for path, want := range map[string]string{string(printable): string(printable), "$(echo a)é": "$(echo a)é", "~/a b": "/home/a b", "~root/a": "~root/a"} {
		word, err := shellWord(path)
		if err != nil {
			t.Fatal(err)
		}
		sh := exec.Command("sh", "-c", "printf '[%s]' "+word)
		sh.Dir, sh.Env = t.TempDir(), []string{"HOME=/home"}
		if got, err := sh.Output(); string(got) != "["+want+"]" {
			t.Errorf("sh reads %s as %s, %v", word, got, err)
		}
	}
	for _, path := range []string{"-oProxyCommand=a", "a\nb"} {
		if word, err := shellWord(path); !errors.Is(err, job.ErrUsage) {
			t.Errorf("%q became %q, %v", path, word, err)
		}
	}
}

func TestHaulIsAlsoLookedForInTheHome(t *testing.T) {
	c, err := newCommandLine(&Target{Host: "far"})
	check.Must(t, err)
	printPath := append(slices.Clone(c.far[:slices.Index(c.far, "haul")]), "printenv", "PATH")
	for want, cmd := range map[string]*exec.Cmd{
		"/usr/bin:/bin:/a b:/home/a b/.local/bin\n": exec.Command("sh", "-c", strings.Join(printPath, " ")),
		"/usr/bin:/bin:/a b\n":                      exec.Command(printPath[0], printPath[1:]...), // as `docker exec` runs it
	} {
		cmd.Env = []string{"PATH=/usr/bin:/bin:/a b", "HOME=/home/a b"}
		if got, err := cmd.Output(); string(got) != want {
			t.Errorf("%v has the PATH %q, %v", cmd.Args, got, err)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(strings.Join(settings{version, true, true, transport.Ports{First: 5, Count: 2}, true, false, zerocopy.Marking{TrafficClass: new(106), ServiceLevel: new(0)}}.words()[1:], " "))
	f.Add("7 newer ports=9")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parseSettings(strings.Fields(text))
		if err != nil {
			return
		}
		if again, err := parseSettings(s.words()[1:]); !reflect.DeepEqual(again, s) || err != nil {
			t.Fatalf("%+v reads back as %+v, %v", s, again, err)
		}
	})
}

func FuzzTranscript(f *testing.F) {
	f.Add("Passwort für \x1b[2J\r\x9b\u202e\n", uint(11))
	f.Fuzz(func(t *testing.T, said string, cut uint) {
		var whole, pieces strings.Builder
		_, _ = (&transcript{out: &whole}).Write([]byte(said))
		cut %= uint(len(said) + 1)
		split := transcript{out: &pieces}
		_, _ = split.Write([]byte(said[:cut]))
		_, _ = split.Write([]byte(said[cut:]))
		steers := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsGraphic(r) }
		if got := whole.String(); got != pieces.String() || !utf8.ValidString(got) || strings.ContainsFunc(got, steers) {
			t.Fatalf("%q is shown as %q, and in pieces as %q", said, got, pieces.String())
		}
	})
}

func TestLanesDialWhatSSHDialled(t *testing.T) {
	for settings, want := range map[string]string{
		"user ann\nhostname dtn.example.org\nport 22\n": "dtn.example.org",
		"hostname dtn\nproxycommand none\n":             "dtn",
		"hostname dtn\nproxyjump gateway\n":             "",
	} {
		if got := dialledName([]byte(settings)); got != want {
			t.Errorf("%q dials %q, want %q", settings, got, want)
		}
	}
	pool := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
	if got := otherAddresses(pool[1], pool); got != nil {
		t.Errorf("beside the host of a pool that answered, it tries %v", got)
	}
	if got := otherAddresses(netip.MustParseAddr("10.0.0.1"), pool); !slices.Equal(got, pool) {
		t.Errorf("behind NAT it tries %v", got)
	}
}

func TestTheFarEndGetsTheRDMAMarking(t *testing.T) {
	for _, marking := range []zerocopy.Marking{{}, {TrafficClass: new(106)}, {TrafficClass: new(0), ServiceLevel: new(3)}} {
		c, err := newCommandLine(&Target{Host: "far", RDMAMarking: marking})
		check.Must(t, err)
		s, err := parseSettings(c.far[slices.Index(c.far, Command)+1:])
		if err != nil || !reflect.DeepEqual(s.marking, marking) {
			t.Errorf("%v has become %v: %v", marking, s.marking, err)
		}
	}
}
