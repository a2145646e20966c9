package zerocopy

import (
	"os"
	"path/filepath"

	"github.com/Mellanox/rdmamap"

	"haul/negotiate"
)

// Limits returns what a job that began now could do on this link. Its Blocks are at least 1.
func (l *Link) Limits() negotiate.Limits {
	limits := negotiate.Limits{BitsPerSecond: l.Port.BitsPerSecond, Blocks: max(l.host.cache.reservable(), 1)}
	if l.Port.soft() {
		limits.Window = negotiate.SoftWindow
	}
	depths, _ := l.device.Depths() // Making a queue reports a device that does not answer.
	return limits.With(negotiate.Limits{Blocks: depths.Shared}).With(negotiate.Limits{Blocks: l.host.MostSlots})
}

// soft reports whether the device is Soft-RoCE's, which alone names a network interface as its parent.
func (p Port) soft() bool {
	_, err := os.Stat(filepath.Join(rdmamap.RdmaClassDir, p.Device, "parent"))
	return err == nil
}
