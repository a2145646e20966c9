package posix

import (
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestWithoutPOSIXACLsTheyAreDroppedWithOneNotice(t *testing.T) {
	hasACLs = false // as on macOS
	t.Cleanup(func() { hasACLs = true })
	d := Local().NewDest(&job.Spec{Mode: job.Sync, Operands: []job.Operand{{Path: "source", Name: "."}}, Dest: t.TempDir(), Preserve: job.Preserve{ACLs: true}}, false)
	defer d.Close()
	var notices []string
	check.Must(t, d.Begin(t.Context(), []job.Origin{{Dir: true}}, func(_, text string) { notices = append(notices, text) }))
	acl := []job.ACLEntry{{Tag: aclNamedUser, Perm: 4}}
	for _, extra := range []*job.Extra{{ACL: acl}, {DefaultACL: acl}} {
		if attrs, _ := d.metadata.wantedAttrs(&job.Entry{Path: "file", Extra: extra}); len(attrs) > 0 {
			t.Errorf("it would store %v", attrs)
		}
	}
	if len(notices) != 1 || !strings.Contains(notices[0], "ACLs are dropped") {
		t.Errorf("the notices are %q", notices)
	}
}
