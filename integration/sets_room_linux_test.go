package integration

import (
	"fmt"
	"strings"
	"testing"
)

func TestASetThatDoesNotFitKeepsItsMembersAndStarvesNoOtherFile(t *testing.T) {
	t.Parallel()
	const setSize = 12 << 20
	for name, c := range map[string]struct {
		route   route
		mount   func(*storageRig, int) func(int)
		members int
	}{
		"disk, small members": {local, (*storageRig).mountSmallDisk, 192},
		"disk, large members": {push, (*storageRig).mountSmallDisk, 12},
		"quota":               {pull, (*storageRig).mountQuota, 48},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStorageRig(t, c.route)
			resize := c.mount(s, 8)
			var list strings.Builder
			for i := range c.members {
				fmt.Fprintf(&list, "%d\n", i)
			}
			s.put(s.source, "a/all.visit", []byte(list.String()))
			s.putSeveral("a", c.members, 10)
			s.connect(direct)
			s.sync().want(0)

			s.putSeveral("a", c.members, setSize/c.members)
			wantOthers := s.putSeveral("z", 20, 100<<10)
			s.sync().want(3)
			wantOthers()
			s.wantFile("a/all.visit", []byte(list.String()))
			for i := range c.members {
				s.wantFile(fmt.Sprint("a/", i), randomBytes(byte(i), 10))
			}

			resize(32)
			wantSentAtMost(s.sync().want(0), setSize-3<<20)
			wantMirror(t, s.source, s.dest)
		})
	}
}
