package config

import (
	"strings"
	"testing"
	"time"
)

func TestWhichShadowEntriesBarALogin(t *testing.T) {
	today := time.Unix(20_000*24*60*60+3600, 0)
	for entry, want := range map[string]string{
		"ann:$6$salt$hash:19000:0:99999:7:::":  "",
		"ann:!:19000:0:99999:7:::":             "",
		"ann:!!:19000::::::":                   "",
		"ann:!*:19000::::::":                   "",
		"ann:*:::::::":                         "",
		"ann:x":                                "",
		"ann:$6$salt$hash:0:0:30:7:5::":        "", // only has to change its password
		"ann:$6$salt$hash:19000:0:30:7:::":     "",
		"ann:$6$salt$hash:19965:0:30:7:5::":    "",
		"ann:*:19000:0:99999:7::20001:":        "",
		"ann:*:19000:0:99999:7:-1:-1:":         "",
		"ann:!$6$salt$hash:19000:0:99999:7:::": "is locked",
		"ann:!!$6$salt$hash:19000::::::":       "is locked",
		"ann:*LK*:::::::":                      "is locked",
		"ann:*:19000:0:99999:7::20000:":        "has expired",
		"ann:!:19000:0:99999:7::0:":            "has expired",
		"ann:$6$salt$hash:19964:0:30:7:5::":    "has expired",
	} {
		if got, _, _ := strings.Cut(blockedReason(strings.Split(entry, ":"), today), ","); got != want {
			t.Errorf("%s: got %q, want %q", entry, got, want)
		}
	}
}

func FuzzBarredBy(f *testing.F) {
	f.Add("ann:!$6$salt$hash:19000:0:99999:7:1:2:")
	f.Fuzz(func(_ *testing.T, entry string) { blockedReason(strings.Split(entry, ":"), time.Now()) })
}
