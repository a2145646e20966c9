package zerocopy

import (
	"fmt"
	"path/filepath"
	"strconv"
)

// interfacesDir is where sysfs has the network interfaces.
var interfacesDir = "/sys/class/net"

// PartitionKey names an InfiniBand partition. Its top bit is set for a full member, and clear for a limited one,
// which reaches only full members. Zero is no partition.
type PartitionKey uint16

const fullMember PartitionKey = 1 << 15

// Full reports whether the key is that of a full member.
func (k PartitionKey) Full() bool { return k&fullMember != 0 }

// Matches reports whether two keys name one partition.
func (k PartitionKey) Matches(other PartitionKey) bool {
	return k&^fullMember != 0 && k&^fullMember == other&^fullMember
}

func (k PartitionKey) String() string { return fmt.Sprintf("0x%04x", uint16(k)) }

// Partition is an entry of a port's table of partition keys. The zero value stands for the first, whatever its key.
type Partition struct {
	Key   PartitionKey
	Index int
}

// findPartition returns the entry for the partition of an IPoIB interface. Without such an interface, it is the first entry.
// An interface shows a full member's key even on a port that is a limited one. So, as in the kernel's ib_find_pkey,
// either kind of entry will do, and a full one is better.
func (p Port) findPartition(ipoib string) (Partition, error) {
	wanted, known := interfaceKey(ipoib)
	if !known {
		first, _ := parseKey(p.read("pkeys/0"))
		return Partition{Key: first}, nil
	}
	var found Partition
	for index := 0; !found.Key.Full(); index++ {
		key, exists := parseKey(p.read("pkeys/" + strconv.Itoa(index)))
		if !exists {
			break
		}
		if key.Matches(wanted) && (found.Key == 0 || key.Full()) {
			found = Partition{key, index}
		}
	}
	if found.Key == 0 {
		return found, fmt.Errorf("the RDMA port %v is not in the partition %v of %s; have the subnet manager add it", p, wanted, ipoib)
	}
	return found, nil
}

// interfaceKey returns the key of an IPoIB interface. A bond has none of its own, and uses that of its active member.
func interfaceKey(name string) (PartitionKey, bool) {
	if name == "" {
		return 0, false
	}
	if member := readAttribute(filepath.Join(interfacesDir, name, "bonding", "active_slave")); member != "" {
		name = member
	}
	return parseKey(readAttribute(filepath.Join(interfacesDir, name, "pkey")))
}

func parseKey(text string) (PartitionKey, bool) {
	key, err := strconv.ParseUint(text, 0, 16)
	return PartitionKey(key), err == nil
}
