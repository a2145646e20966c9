package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestBannerCommands(t *testing.T) {
	for _, c := range []struct {
		banner banner
		ls, cp string
	}{
		{banner{address: "[::]:4285", hostname: "far", tokenFile: "/t"},
			"--token-file /t haul://far:4285/", "--token-file /t mydata haul://far:4285/"},
		{banner{address: "0.0.0.0:7", tokenFile: "/my token"},
			"--token-file '/my token' haul://localhost:7/", "--token-file '/my token' mydata haul://localhost:7/"},
		{banner{address: "[::1]:7", hostname: "far", tokenFile: "/t", readOnly: true},
			"--token-file /t 'haul://[::1]:7/'", "--token-file /t 'haul://[::1]:7/mydata' ."},
	} {
		want := "\n  haul ls " + c.ls + "\n  haul cp -r " + c.cp + "\n"
		if got := c.banner.String(); !strings.Contains(got, want) {
			t.Errorf("got:\n%swant it to hold:%s", got, want)
		}
	}
}

func TestShellQuoteSurvivesAShell(t *testing.T) {
	for _, word := range []string{"", "/plain", "a b", "it's", `$HOME"\`, "*", "~", "a\nb", "[::1]"} {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '<%s>' "+shellQuote(word)).Output()
		if err != nil || string(out) != "<"+word+">" {
			t.Errorf("%q came back as %q, %v", word, out, err)
		}
	}
}
