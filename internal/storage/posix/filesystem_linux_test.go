package posix

import (
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/faultfs"
	"haul/internal/storage"
)

func TestRequestsFollowTheStoragesPreferredSize(t *testing.T) {
	for preferred, want := range map[uint32]int{4 << 10: 1 << 20, 4 << 20: 4 << 20, 6 << 20: 8 << 20, 1 << 30: 16 << 20} {
		dir := faultfs.Mount(t, t.TempDir(), faultfs.Faults{BlockSize: preferred})
		trees := Local().OpenTree(t.Context(), storage.TreeOptions{})
		for end, caps := range map[string]storage.Caps{
			"source": sourceIn(t, dir).Caps(), "destination": beginDest(t, dir).Caps(), "set": trees.In(dir).Caps(),
		} {
			if caps.Request != want {
				t.Errorf("for blocks of %d bytes, the %s asks for requests of %d, want %d", preferred, end, caps.Request, want)
			}
		}
		trees.Close()
	}
	if lustre := fileSystemOfType(&unix.Statfs_t{Type: lustreMagic}); !lustre.hasLayouts || lustre.class.caps(lustre.transferSize).Request != 4<<20 {
		t.Errorf("Lustre counts as %+v", lustre)
	}
}
