package run

import (
	"errors"
	"net"
	"strings"
	"testing"

	"haul/internal/job"
)

var validLocations = map[string]Location{
	"site:":                      {Scheme: SSH, Host: "site"},
	"site:~":                     {Scheme: SSH, Host: "site"},
	"site:~/a b/":                {Scheme: SSH, Host: "site", Path: "a b/"},
	"site:~/~a":                  {Scheme: SSH, Host: "site", Path: "./~a"},
	"ann@site:/a:b/$(c)":         {Scheme: SSH, User: "ann", Host: "site", Path: "/a:b/$(c)"},
	"ann@lab.org@[::1]:../a":     {Scheme: SSH, User: "ann@lab.org", Host: "::1", Path: "../a"},
	"data":                       {Path: "data"},
	"/abs/a:b/":                  {Path: "/abs/a:b/"},
	"./host:path":                {Path: "./host:path"},
	"dir/haul://x":               {Path: "dir/haul://x"},
	"me@home":                    {Path: "me@home"},
	"haul://site":                {Host: "site:4285"},
	"HAUL://site/":               {Host: "site:4285"},
	"haul://ann@site:099//a/b/":  {User: "ann", Host: "site:99", Path: "a/b/"},
	"haul://10.0.0.1/a%20b?c#d":  {Host: "10.0.0.1:4285", Path: "a%20b?c#d"},
	"haul://site/../a:b@c/\xff":  {Host: "site:4285", Path: "../a:b@c/\xff"},
	"haul://[::1]/a":             {Host: "[::1]:4285", Path: "a"},
	"haul://u@[fe80::1%eth0]:7/": {User: "u", Host: "[fe80::1%eth0]:7"},
	"FTPS://a@b@site/x":          {Scheme: FTPS, User: "a@b", Host: "site:21", Path: "x"},
}

// invalidLocations maps each to a part of its message.
var invalidLocations = map[string]string{
	"":                           "empty",
	"a\x00b":                     "NUL",
	":path":                      "./name",
	"a b:c":                      "./name",
	"-oProxyCommand:a":           "option",
	"-l@site:a":                  "option",
	"ann@-site:a":                "option",
	"$(id)@site:a":               "user",
	"ann@:a":                     "host is missing",
	"site:~bob/a":                "absolute",
	"ssh://site/a":               "[user@]host:path",
	"haul:/path":                 "haul://host",
	"http://site/a":              "http://",
	"haul:///a":                  "host is missing",
	"haul://::1/a":               "brackets",
	"haul://[::1/a":              "brackets",
	"haul://[10.0.0.1]/a":        "malformed",
	"haul://a b/":                "malformed",
	"haul://site:/a":             "65535",
	"haul://site:0/a":            "65535",
	"haul://site:65536/a":        "65535",
	"haul://ann:sesame@site/a":   "password",
	"haul://ann:x@sesame@site/a": "password",
	"haul://ann:sesame/x@site/a": "65535",
	"ftp://ann:sesame@site/a":    "password",
	"ann:sesame@site:a":          "password",
}

func TestParseLocation(t *testing.T) {
	for in, want := range validLocations {
		if got, err := ParseLocation(in); err != nil || got != want {
			t.Errorf("ParseLocation(%q) = %#v, %v; want %#v", in, got, err, want)
		}
	}
}

func TestParseLocationRefuses(t *testing.T) {
	for in, want := range invalidLocations {
		_, err := ParseLocation(in)
		if !errors.Is(err, job.ErrUsage) || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseLocation(%q) = %v; want a usage error with %q", in, err, want)
		} else if strings.Contains(err.Error(), "sesame") {
			t.Errorf("ParseLocation(%q) shows the password: %v", in, err)
		}
	}
}

func TestLocalLocationWithColonPrintsAsLocal(t *testing.T) {
	if got := (Location{Path: "a:b"}).String(); got != "./a:b" {
		t.Errorf("got %q, want ./a:b", got)
	}
}

func FuzzParseLocation(f *testing.F) {
	for in := range validLocations {
		f.Add(in)
	}
	for in := range invalidLocations {
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		loc, err := ParseLocation(in)
		if err != nil {
			if !errors.Is(err, job.ErrUsage) {
				t.Fatalf("not a usage error: %v", err)
			}
			return
		}
		if again, err := ParseLocation(loc.String()); err != nil || again != loc {
			t.Fatalf("%#v reads back as %#v, %v", loc, again, err)
		}
		if loc.Host == "" {
			if loc.Path != in {
				t.Fatalf("the local path became %q", loc.Path)
			}
			return
		}
		if loc.Scheme == SSH {
			if strings.HasPrefix(loc.Host, "-") || strings.HasPrefix(loc.User, "-") || !strings.HasSuffix(in, strings.TrimPrefix(loc.Path, "./")) {
				t.Fatalf("it became %#v", loc)
			}
			return
		}
		if _, _, err := net.SplitHostPort(loc.Host); err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(loc.Path, "/") || !strings.HasSuffix(in, loc.Path) {
			t.Fatalf("the remote path became %q", loc.Path)
		}
	})
}
