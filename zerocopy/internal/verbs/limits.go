package verbs

import "unsafe"

// Depths are the most messages that a device's queues hold.
type Depths struct {
	// Pair is for each queue of one pair, and Shared for a completion queue and a shared receive queue.
	Pair, Shared int
}

// Depths queries the device.
func (d *Device) Depths() (Depths, error) {
	var attr cDeviceAttr
	err := queryDevice.status(d.context, uintptr(unsafe.Pointer(&attr)))
	// A device states the count for its smallest requests. One of several parts may take the room of four.
	depths := Depths{Pair: int(attr.maxQPWR) / 4, Shared: int(attr.maxCQE)}
	if attr.maxSRQWR > 0 {
		depths.Shared = min(depths.Shared, int(attr.maxSRQWR))
	}
	return depths, err
}
