package posix

import (
	"bytes"
	"encoding/binary"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/storage"
)

// setACLForOneUser lets the owner and one further user read and write, and not the owning group.
func setACLForOneUser(t *testing.T, path, attr string) {
	const userObj, user, groupObj, mask, other, noID = 1, 2, 4, 16, 32, 1<<32 - 1
	value := binary.LittleEndian.AppendUint32(nil, 2)
	for _, line := range [][3]uint32{{userObj, 6, noID}, {user, 6, 4242}, {groupObj, 0, noID}, {mask, 6, noID}, {other, 0, noID}} {
		value = binary.LittleEndian.AppendUint32(value, line[0]|line[1]<<16)
		value = binary.LittleEndian.AppendUint32(value, line[2])
	}
	if err := unix.Setxattr(path, attr, value, 0); err != nil {
		t.Skipf("the temporary directory takes no ACLs: %v", err)
	}
}

func accessACLOf(path string) []byte {
	value := make([]byte, 1024)
	n, _ := unix.Getxattr(path, accessACLAttr, value)
	return value[:max(n, 0)]
}

func TestAnUploadHasTheACLOfTheFileThatItReplaces(t *testing.T) {
	for name, prepare := range map[string]func(t *testing.T, dir string){
		"the file has one":           func(t *testing.T, dir string) { setACLForOneUser(t, dir+"/file", accessACLAttr) },
		"only its directory has one": func(t *testing.T, dir string) { setACLForOneUser(t, dir, defaultACLAttr) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check.Must(t, os.WriteFile(dir+"/file", []byte("old"), 0o640))
			prepare(t, dir)
			want := accessACLOf(dir + "/file")
			finishUpload(t, beginUpload(t, dir, storage.UploadSpec{Stream: true}), []byte("new"))
			if got := accessACLOf(dir + "/file"); !bytes.Equal(got, want) {
				t.Errorf("the ACL was %x, and is %x", want, got)
			}
		})
	}
}

func TestAnUploadGivesNoOtherGroupTheOldGroupsRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file to a group that it is not in")
	}
	const foreignGroup = 4242
	for _, c := range []struct {
		name          string
		mayChown      bool
		before, after uint32
	}{
		{"the group can be kept", true, 0o660, 0o660},
		{"only the group could read", false, 0o660, 0o600},
		{"everyone could read", false, 0o664, 0o644},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			check.Must(t, os.WriteFile(dir+"/file", []byte("old"), 0o600))
			check.Must(t, os.Chown(dir+"/file", -1, foreignGroup))
			check.Must(t, unix.Chmod(dir+"/file", c.before))
			if !c.mayChown {
				runtime.LockOSThread() // The thread ends with this test, and its lesser rights with it.
				header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
				var caps [2]unix.CapUserData
				check.Must(t, unix.Capget(&header, &caps[0]))
				caps[0].Effective &^= 1 << unix.CAP_CHOWN
				check.Must(t, unix.Capset(&header, &caps[0]))
			}
			finishUpload(t, beginUpload(t, dir, storage.UploadSpec{Stream: true}), []byte("new"))
			var got unix.Stat_t
			check.Must(t, unix.Stat(dir+"/file", &got))
			if got.Mode&0o777 != c.after || (got.Gid == foreignGroup) != c.mayChown {
				t.Errorf("the file has the mode %o and the group %d", got.Mode&0o777, got.Gid)
			}
		})
	}
}
