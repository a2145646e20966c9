package zerocopy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/Mellanox/rdmamap"

	"haul/internal/lab/check"
)

// fakeSysfs stands in for the kernel's list of devices.
type fakeSysfs struct {
	t    *testing.T
	root string
}

func newFakeSysfs(t *testing.T) fakeSysfs {
	for _, dir := range []*string{&rdmamap.RdmaClassDir, &interfacesDir, &managerDir} {
		before := *dir
		t.Cleanup(func() { *dir = before })
		*dir = t.TempDir()
	}
	return fakeSysfs{t, t.TempDir()}
}

func (f fakeSysfs) write(text string, names ...string) {
	path := filepath.Join(names...)
	check.Must(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	check.Must(f.t, os.WriteFile(path, []byte(text+"\n"), 0o644))
}

// add makes a port. Each GID is an address, and after a space its version of RoCE.
func (f fakeSysfs) add(device string, number int, layer, state string, gids ...string) {
	files := map[string]string{"link_layer": layer, "state": state, "rate": "2.5 Gb/sec (1X SDR)"}
	for i, gid := range gids {
		address, kind, _ := strings.Cut(gid, " ")
		files[fmt.Sprint("gids/", i)] = netip.AddrFrom16(netip.MustParseAddr(address).As16()).StringExpanded()
		files[fmt.Sprint("gid_attrs/types/", i)] = "RoCE " + kind
	}
	for name, text := range files {
		f.write(text, f.root, device, "ports", fmt.Sprint(number), name)
	}
	if number == 1 {
		check.Must(f.t, os.Symlink(filepath.Join(f.root, device), filepath.Join(rdmamap.RdmaClassDir, device)))
	}
}

func TestChoose(t *testing.T) {
	f := newFakeSysfs(t)
	if _, _, err := choose(Ports(), netip.MustParseAddr("192.0.2.1"), nil, ""); !errors.Is(err, errNoDevice) {
		t.Errorf("without devices: %v", err)
	}
	f.add("roce", 1, "Ethernet", "1: DOWN", "fe80::1 v2", "198.51.100.1 v2")
	f.add("roce", 2, "Ethernet", "4: ACTIVE", "fe80::2 v1", "fe80::2 v2", "::", "192.0.2.1 v1", "192.0.2.1 v2", "2001:db8::1 v2")
	f.add("old", 1, "Ethernet", "4: ACTIVE", "203.0.113.1 v1")
	f.add("ib", 1, "InfiniBand", "4: ACTIVE", "fe80::102:304:506:708")
	if got, want := Ports()[0], (Port{"ib", 1, "ACTIVE", true, 2.5e9}); got != want {
		t.Errorf("the first port is %#v, want %#v", got, want)
	}
	for address, want := range map[string]string{"192.0.2.1": "[roce:2]", "203.0.113.1": "[]", "fe80::102:304:506:708": "[]"} {
		if got := slices.DeleteFunc(Ports(), func(p Port) bool { return !p.Has(netip.MustParseAddr(address)) }); fmt.Sprint(got) != want {
			t.Errorf("%v have %s, want %s", got, address, want)
		}
	}
	ipoib := append(make(net.HardwareAddr, 12), 1, 2, 3, 4, 5, 6, 7, 8)
	for _, c := range []struct {
		local    string
		hardware net.HardwareAddr
		named    string
		// want is the port and its GID's index, or else a part of the error.
		want string
	}{
		{"192.0.2.1", nil, "", "roce:2 at 4"},
		{"::ffff:192.0.2.1", nil, "", "roce:2 at 4"},
		{"2001:db8::1", nil, "", "roce:2 at 5"},
		{"fe80::2%eth0", nil, "", "roce:2 at 1"},
		{"203.0.113.9", ipoib, "", "ib:1 at 0"},
		{"198.51.100.1", nil, "", "roce:1 is DOWN"},
		{"203.0.113.1", nil, "", "no RDMA port has the address 203.0.113.1"},
		{"127.0.0.1", nil, "", "loopback"},
		{"203.0.113.9", nil, "roce", "roce:2 at 4"},
		{"2001:db8::9", nil, "roce:2", "roce:2 at 5"},
		{"192.0.2.1", nil, "ib", "ib:1 at 0"},
		{"192.0.2.1", nil, "roce:1", "roce:1 is DOWN"},
		{"203.0.113.1", nil, "old", "no RoCE v2"},
		{"192.0.2.1", nil, "roce:3", `no RDMA device "roce:3"`},
	} {
		port, gid, err := choose(Ports(), netip.MustParseAddr(c.local), c.hardware, c.named)
		got := fmt.Sprintf("%v at %d", port, gid.index)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("from %s, with %q named: %s, want %s", c.local, c.named, got, c.want)
		}
	}
}
