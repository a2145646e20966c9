package zerocopy

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"haul/zerocopy/internal/verbs"
)

func TestMarksFollowTheSettingsAndThenTheHost(t *testing.T) {
	f := newFakeSysfs(t)
	for _, device := range []string{"plain", "configfs", "driver"} {
		f.add(device, 1, "Ethernet", "4: ACTIVE")
	}
	f.add("ib", 1, "InfiniBand", "4: ACTIVE")
	f.write("96", managerDir, "configfs/ports/1/default_roce_tos")
	f.write("", f.root, "configfs/tc/1/traffic_class")
	f.write("Global tclass=160\nsrc_ip=192.0.2.1,tclass=8", f.root, "driver/tc/1/traffic_class")
	absent := func(*uint8) (verbs.Priority, error) { return verbs.Priority{}, os.ErrNotExist }
	manager := func(class *uint8) (verbs.Priority, error) {
		if class == nil {
			class = new(uint8(106))
		}
		return verbs.Priority{TrafficClass: *class, ServiceLevel: *class >> 5}, nil
	}
	for _, c := range []struct {
		device string
		wanted Marking
		ask    func(*uint8) (verbs.Priority, error)
		want   string
	}{
		{"plain", Marking{}, absent, "{0 0 }"},
		{"plain", Marking{}, manager, "{106 3 rdma_cm"},
		{"configfs", Marking{}, absent, "{96 0 rdma_cm"},
		{"driver", Marking{}, manager, "{160 5 the driver"},
		{"driver", Marking{TrafficClass: new(0)}, manager, "{0 0 haul"},
		{"plain", Marking{TrafficClass: new(64)}, manager, "{64 2 haul"},
		{"plain", Marking{ServiceLevel: new(0)}, manager, "{106 0 rdma_cm"},
		{"plain", Marking{ServiceLevel: new(8)}, manager, "no service level 8; give 0 to 7"},
		{"plain", Marking{TrafficClass: new(256)}, manager, "out of range"},
		{"ib", Marking{}, manager, "{0 0 }"},
		{"ib", Marking{TrafficClass: new(4), ServiceLevel: new(15)}, manager, "{4 15 haul"},
	} {
		marks, err := readPort(c.device, 1).marks(c.wanted, c.ask)
		got := fmt.Sprint(marks)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s with %v: %s, want %s", c.device, c.wanted, got, c.want)
		}
	}
}
