package zerocopy

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"

	"haul/zerocopy/internal/verbs"
)

// Port is one port of an RDMA device, as the kernel describes it.
type Port struct {
	Device string
	Number int
	// State is ACTIVE, DOWN and so on.
	State string
	// InfiniBand is false for RoCE.
	InfiniBand    bool
	BitsPerSecond int64
}

// gid is one of a port's addresses.
type gid struct {
	index   int
	address netip.Addr
}

// Ports lists this host's ports. It needs no library.
func Ports() (ports []Port) {
	for _, device := range slices.Sorted(slices.Values(rdmamap.GetRdmaDeviceList())) {
		for _, name := range slices.Sorted(slices.Values(rdmamap.GetPorts(device))) {
			if number, err := strconv.Atoi(name); err == nil {
				ports = append(ports, readPort(device, number))
			}
		}
	}
	return ports
}

func readPort(device string, number int) Port {
	p := Port{Device: device, Number: number}
	p.InfiniBand = p.read("link_layer") == "InfiniBand"
	_, p.State, _ = strings.Cut(p.read("state"), ": ")
	var gigabits float64
	_, _ = fmt.Sscan(p.read("rate"), &gigabits)
	p.BitsPerSecond = int64(gigabits * 1e9)
	return p
}

func (p Port) read(name string) string {
	return readAttribute(filepath.Join(rdmamap.RdmaClassDir, p.Device, rdmamap.RdmaPortsdir, strconv.Itoa(p.Number), name))
}

// readAttribute returns "" for one that is missing or cannot be read, as those of an unused GID cannot.
func readAttribute(path string) string {
	text, _ := os.ReadFile(path)
	return string(bytes.TrimSpace(text))
}

// findGID returns the first usable GID that suits. All are usable on InfiniBand, and those of RoCE v2 on Ethernet. A
// table has up to 1,024 entries, so it stops at the first match.
func (p Port) findGID(suits func(netip.Addr) bool) (gid, bool) {
	for index := 0; ; index++ {
		address, err := netip.ParseAddr(p.read("gids/" + strconv.Itoa(index)))
		if err != nil {
			return gid{}, false
		}
		if !address.IsUnspecified() && suits(address) && (p.InfiniBand || p.read("gid_attrs/types/"+strconv.Itoa(index)) == "RoCE v2") {
			return gid{index, address}, true
		}
	}
}

func (p Port) String() string { return p.Device + ":" + strconv.Itoa(p.Number) }

// Is reports whether name, which is DEVICE or DEVICE:PORT, matches this port.
func (p Port) Is(name string) bool { return name == p.Device || name == p.String() }

// Has reports whether an IP address is one of the port's for RoCE v2.
func (p Port) Has(address netip.Addr) bool {
	_, found := p.findGID(func(g netip.Addr) bool { return g.Unmap() == address.Unmap() })
	return found && !p.InfiniBand
}

func (p Port) active() bool { return p.State == "ACTIVE" }

// Counters returns the port's counters by name. Each device has its own.
func (p Port) Counters() map[string]uint64 {
	standard, _ := rdmamap.GetRdmaSysfsStats(p.Device, p.Number) // a device may lack either kind
	own, _ := rdmamap.GetRdmaSysfsHwStats(p.Device, p.Number)
	counters := make(map[string]uint64)
	for _, entry := range slices.Concat(standard, own) {
		counters[entry.Name] = entry.Value
	}
	return counters
}

// Library loads libibverbs, and says why if it cannot.
func Library() error {
	err := verbs.Load()
	if errors.Is(err, verbs.ErrNotBuilt) {
		return errors.New("this build has no RDMA; use one for Linux without the nordma tag")
	} else if err != nil {
		return fmt.Errorf("libibverbs cannot be loaded (%w); install rdma-core", err)
	}
	return nil
}

var errNoDevice = errors.New("there is no RDMA device")

// choose finds the port and GID that carry the address from which this host
// reaches its peer. A named DEVICE or DEVICE:PORT is taken even if none does.
func choose(ports []Port, local netip.Addr, hardware net.HardwareAddr, named string) (Port, gid, error) {
	if named != "" {
		ports = slices.DeleteFunc(ports, func(p Port) bool { return !p.Is(named) })
	}
	if len(ports) == 0 && named != "" {
		return Port{}, gid{}, fmt.Errorf("there is no RDMA device %q; `haul doctor` lists them", named)
	} else if len(ports) == 0 {
		return Port{}, gid{}, errNoDevice
	}
	local = local.Unmap().WithZone("")
	preferences := []func(Port, netip.Addr) bool{func(p Port, g netip.Addr) bool {
		if p.InfiniBand {
			return runsOn(hardware, g)
		}
		return g.Unmap() == local
	}}
	if named == "" && local.IsLoopback() {
		return Port{}, gid{}, errors.New("the peer is reached over loopback, which has no RDMA")
	} else if named != "" {
		preferences = append(preferences,
			func(p Port, g netip.Addr) bool {
				return p.active() && (p.InfiniBand || g.Unmap().Is4() == local.Is4() && !g.IsLinkLocalUnicast())
			},
			func(Port, netip.Addr) bool { return true })
	}
	for _, suits := range preferences {
		for _, p := range ports {
			if g, found := p.findGID(func(address netip.Addr) bool { return suits(p, address) }); found && !p.active() {
				return Port{}, gid{}, fmt.Errorf("the RDMA port %v is %s; check its cable and switch", p, p.State)
			} else if found {
				return p, g, nil
			}
		}
	}
	if named != "" {
		return Port{}, gid{}, fmt.Errorf("the RDMA device %q has no RoCE v2 or InfiniBand address; give its interface one", named)
	}
	return Port{}, gid{}, fmt.Errorf("no RDMA port has the address %v, which leads to the peer; connect to an address on the RDMA network, or give --rdma-device", local)
}

// runsOn reports whether an interface is IPoIB on the port that has a GID. Its hardware address then ends in the port's GUID.
func runsOn(hardware net.HardwareAddr, gid netip.Addr) bool {
	return bytes.HasSuffix(hardware, gid.AsSlice()[8:])
}

// place is where on a fabric a link is.
type place struct {
	port      Port
	gid       gid
	partition Partition
}

// locate finds the place for a local address, which is one of that interface's.
func locate(ports []Port, local netip.Addr, through net.Interface, named string) (p place, err error) {
	p.port, p.gid, err = choose(ports, local, through.HardwareAddr, named)
	if err != nil || !p.port.InfiniBand {
		return p, err
	}
	var ipoib string
	if runsOn(through.HardwareAddr, p.gid.address) {
		ipoib = through.Name
	}
	p.partition, err = p.port.findPartition(ipoib)
	return p, err
}

// interfaceWith returns the interface that has an address, or the zero value.
func interfaceWith(local netip.Addr) net.Interface {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && network.IP.Equal(local.AsSlice()) {
				return i
			}
		}
	}
	return net.Interface{}
}
