package zerocopy

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strconv"

	"github.com/Mellanox/rdmamap"

	"haul/internal/job"
	"haul/zerocopy/internal/verbs"
)

// The ranges of a Marking. On Ethernet, a service level is the priority in a VLAN tag, which has three bits.
const (
	MaxTrafficClass, MaxServiceLevel = 255, 15
	maxEthernetLevel                 = 7
)

// managerDir is where configfs has the settings of rdma_cm.
var managerDir = "/sys/kernel/config/rdma_cm"

// Marking asks for the traffic class and the service level of packets, by which a fabric picks their queue.
// A field that is nil is left to the host's RoCE configuration, and is 0 without one.
type Marking struct{ TrafficClass, ServiceLevel *int }

func (m Marking) String() string {
	show := func(number *int) string {
		if number == nil {
			return "the host's"
		}
		return strconv.Itoa(*number)
	}
	return "traffic class " + show(m.TrafficClass) + ", service level " + show(m.ServiceLevel)
}

// Check refuses a value that is out of range.
func (m Marking) Check() error {
	if class := m.TrafficClass; class != nil && (*class < 0 || *class > MaxTrafficClass) {
		return job.Usage(fmt.Sprintf("the RDMA traffic class %d is out of range", *class), fmt.Sprintf("give 0 to %d, such as 106 for DSCP 26 with ECN", MaxTrafficClass))
	}
	if level := m.ServiceLevel; level != nil && (*level < 0 || *level > MaxServiceLevel) {
		return job.Usage(fmt.Sprintf("the RDMA service level %d is out of range", *level), fmt.Sprintf("give 0 to %d", MaxServiceLevel))
	}
	return nil
}

// Marks are what a link's packets carry.
type Marks struct {
	TrafficClass, ServiceLevel int
	// Source says where the traffic class comes from. It is empty if nothing has set one.
	Source string
}

// Mark decides what the link's packets carry. It must come before any queue is given its peer.
func (l *Link) Mark(wanted Marking) (Marks, error) {
	marks, err := l.Port.marks(wanted, func(class *uint8) (verbs.Priority, error) {
		return verbs.AskManager(l.routableAddress(), class)
	})
	l.priority = verbs.Priority{TrafficClass: uint8(marks.TrafficClass), ServiceLevel: uint8(marks.ServiceLevel)}
	return marks, err
}

// routableAddress returns the link's address, or another of its port's in place of a link-local one, which
// rdma_cm does not take without its interface.
func (l *Link) routableAddress() netip.Addr {
	own := netip.AddrFrom16(l.Address.GID)
	if !own.Is4In6() && own.IsLinkLocalUnicast() {
		if other, found := l.Port.findGID(netip.Addr.IsGlobalUnicast); found {
			return other.address
		}
	}
	return own
}

// marks completes a marking from the host's configuration. It asks rdma_cm itself before it looks into configfs,
// because the vendors' scripts remove their directory there when they have written the setting.
func (p Port) marks(wanted Marking, askManager func(class *uint8) (verbs.Priority, error)) (m Marks, err error) {
	if err := wanted.Check(); err != nil {
		return m, err
	}
	var class *uint8
	if wanted.TrafficClass != nil {
		class, m.Source = new(uint8(*wanted.TrafficClass)), "haul's settings"
	}
	if !p.InfiniBand {
		if class == nil {
			class, m.Source = p.driverClass(), "the driver's traffic_class"
		}
		priority, err := askManager(class)
		if err != nil {
			priority = verbs.Priority{TrafficClass: p.configfsClass()}
		}
		m.ServiceLevel = int(priority.ServiceLevel)
		if class == nil && priority.TrafficClass != 0 {
			class, m.Source = &priority.TrafficClass, "rdma_cm's default_roce_tos"
		}
	}
	if class == nil {
		m.Source = ""
	} else {
		m.TrafficClass = int(*class)
	}
	if level := wanted.ServiceLevel; level != nil {
		if !p.InfiniBand && *level > maxEthernetLevel {
			return Marks{}, fmt.Errorf("the RoCE port %v has no service level %d; give 0 to %d", p, *level, maxEthernetLevel)
		}
		m.ServiceLevel = *level
	}
	return m, nil
}

// driverClass returns the class that NVIDIA's own driver has been given for a whole port, or nil.
func (p Port) driverClass() *uint8 {
	var class uint8
	text := readAttribute(filepath.Join(rdmamap.RdmaClassDir, p.Device, "tc", strconv.Itoa(p.Number), "traffic_class"))
	if _, err := fmt.Sscanf(text, "Global tclass=%d", &class); err != nil {
		return nil
	}
	return &class
}

// configfsClass returns rdma_cm's default as configfs shows it, or 0.
func (p Port) configfsClass() uint8 {
	var class uint8
	_, _ = fmt.Sscan(readAttribute(filepath.Join(managerDir, p.Device, "ports", strconv.Itoa(p.Number), "default_roce_tos")), &class)
	return class
}
