// Package guest boots two emulated hosts with Soft-RoCE, and runs commands in them.
//
// Soft-RoCE works only in a kernel's first network namespace, so RDMA tests need
// kernels of their own. The guests reach each other and nothing else.
package guest

import (
	"net/netip"
	"os"
)

// Device is each guest's RDMA device.
const Device = "rxe0"

// Inside reports whether this process runs in a guest.
func Inside() bool { return Address().IsValid() }

// Address is that of the guest in which this process runs.
func Address() netip.Addr {
	address, _ := netip.ParseAddr(os.Getenv("HAUL_GUEST"))
	return address
}
