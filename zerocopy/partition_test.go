package zerocopy

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
)

func TestThePartitionIsThatOfTheInterface(t *testing.T) {
	f := newFakeSysfs(t)
	f.add("ib", 1, "InfiniBand", "4: ACTIVE", "fe80::102:304:506:708")
	f.add("roce", 1, "Ethernet", "4: ACTIVE", "192.0.2.1 v2")
	for i, key := range strings.Fields("0x7fff 0x0000 0x8001 0x0002 0x0003 0x8003 0x0002 0x0000") {
		f.write(key, f.root, "ib/ports/1/pkeys", fmt.Sprint(i))
	}
	for name, key := range map[string]string{"ib0": "0xffff", "full": "0x8001", "limited": "0x8002", "both": "0x8003", "absent": "0x8004", "none": "0x8000"} {
		f.write(key, interfacesDir, name, "pkey")
	}
	f.write("full", interfacesDir, "bond0/bonding/active_slave")
	ipoib := append(make(net.HardwareAddr, 12), 1, 2, 3, 4, 5, 6, 7, 8)
	otherPort := append(make(net.HardwareAddr, 19), 9)
	for _, c := range []struct {
		through  string
		hardware net.HardwareAddr
		named    string
		// want is the key and its index, or else a part of the error.
		want string
	}{
		{"ib0", ipoib, "", "{0x7fff 0}"},
		{"full", ipoib, "", "{0x8001 2}"},
		{"full", ipoib, "ib:1", "{0x8001 2}"},
		{"limited", ipoib, "", "{0x0002 3}"},
		{"both", ipoib, "", "{0x8003 5}"},
		{"bond0", ipoib, "", "{0x8001 2}"},
		{"absent", ipoib, "", "ib:1 is not in the partition 0x8004 of absent"},
		{"none", ipoib, "", "is not in the partition"},
		{"full", otherPort, "ib", "{0x7fff 0}"},
		{"eth0", nil, "ib", "{0x7fff 0}"},
		{"full", ipoib, "roce", "{0x0000 0}"},
	} {
		at, err := locate(Ports(), netip.MustParseAddr("203.0.113.9"), net.Interface{Name: c.through, HardwareAddr: c.hardware}, c.named)
		got := fmt.Sprint(at.partition)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("through %s, with %q named: %s, want %s", c.through, c.named, got, c.want)
		}
	}
}
