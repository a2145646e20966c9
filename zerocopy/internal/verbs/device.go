package verbs

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrNotBuilt is what Load returns in a build without the binding.
var ErrNotBuilt = errors.New("this build has no RDMA")

// Device is an open device with one protection domain. It is safe for concurrent use.
type Device struct {
	context, pd uintptr
	// node is where sysfs had the device's file when it was opened.
	node string
	// The data path is inline in the header, and jumps through the context.
	postSend, postRecv, postSRQRecv, pollCQ, reqNotifyCQ function
	// These find out at their first call.
	hasSRQ, relaxed func() bool
}

// Open opens the device of that name. Load must have succeeded.
func Open(name string) (*Device, error) {
	list, err := getDeviceList.object(0)
	if err != nil {
		return nil, err
	}
	defer freeDeviceList.release(list)
	for entry := list; *view[uintptr](entry) != 0; entry += unsafe.Sizeof(entry) {
		if device := *view[uintptr](entry); goString(call(getDeviceName.address, device)) == name {
			return open(device)
		}
	}
	return nil, errors.New("libibverbs has no provider for it, or cannot reach /dev/infiniband")
}

func open(device uintptr) (*Device, error) {
	context, err := openDevice.object(device)
	if err != nil {
		return nil, err
	}
	pd, err := allocPD.object(context)
	if err != nil {
		closeDevice.release(context)
		return nil, err
	}
	ops := view[cContext](context)
	d := &Device{
		context: context, pd: pd, node: sysfsPath(ops.commandFD),
		postSend:    function{"ibv_post_send", ops.postSend},
		postRecv:    function{"ibv_post_recv", ops.postRecv},
		postSRQRecv: function{"ibv_post_srq_recv", ops.postSRQRecv},
		pollCQ:      function{"ibv_poll_cq", ops.pollCQ},
		reqNotifyCQ: function{"ibv_req_notify_cq", ops.reqNotifyCQ},
	}
	d.hasSRQ, d.relaxed = sync.OnceValue(d.trySRQ), sync.OnceValue(d.tryRelaxed)
	return d, nil
}

// sysfsPath returns the path in sysfs of the device that fd is open on, or "" if sysfs does not show it.
func sysfsPath(fd int32) string {
	var file unix.Stat_t
	_ = unix.Fstat(int(fd), &file) // the library holds it open
	number := uint64(file.Rdev)    //nolint:unconvert // it is narrower on macOS
	node, _ := os.Readlink(fmt.Sprintf("/sys/dev/char/%d:%d", unix.Major(number), unix.Minor(number)))
	return node
}

// Removed reports whether the kernel has withdrawn the device's file.
func (d *Device) Removed() bool {
	return d.node != "" && sysfsPath(view[cContext](d.context).commandFD) != d.node
}

// Close releases the device.
func (d *Device) Close() {
	deallocPD.release(d.pd)
	closeDevice.release(d.context)
}

// Port is the state of one port.
type Port struct {
	Active bool
	MTU    int
	LID    uint16

	maxMessage int
}

// Port queries a port, counted from 1.
func (d *Device) Port(number int) (Port, error) {
	var attr cPortAttr
	err := queryPort.status(d.context, uintptr(number), uintptr(unsafe.Pointer(&attr)))
	return Port{Active: attr.state == portActive, MTU: 128 << attr.activeMTU, LID: attr.lid, maxMessage: int(attr.maxMessage)}, err
}

// Parts returns how many buffers of the given size a reliable message on a port may have, up to MaxParts.
func (d *Device) Parts(port, size int) (int, error) {
	var device cDeviceAttr
	if err := queryDevice.status(d.context, uintptr(unsafe.Pointer(&device))); err != nil {
		return 0, err
	}
	attr, err := d.Port(port)
	return min(MaxParts, int(device.maxSGE), int(device.maxSRQSGE), attr.maxMessage/size), err
}

func mtuCode(bytes int) uint32 { return uint32(bits.Len(uint(bytes)) - bits.Len(128)) }

// Memory is a registered region.
type Memory struct {
	mr  uintptr
	key uint32
}

// Register pins memory, which must not be Go's, for this device alone to send
// from and receive into. No peer can address it.
func (d *Device) Register(memory []byte) (Memory, error) { return d.register(memory, d.relaxed()) }

func (d *Device) register(memory []byte, relaxed bool) (_ Memory, err error) {
	var mr uintptr
	start, size := uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory))
	if relaxed {
		mr, err = regMRWithOptions.object(d.pd, start, size, start, accessLocalWrite|accessRelaxed)
	} else {
		mr, err = regMR.object(d.pd, start, size, accessLocalWrite)
	}
	if err != nil {
		return Memory{}, err
	}
	return Memory{mr, view[cMR](mr).lkey}, nil
}

// Relaxed reports whether memory is registered with relaxed ordering, which lets the device write the parts of a
// message in any order. A completion still means that all are there. The library leaves the request out
// for a kernel that does not know it, and a device may ignore it. Neither says so.
func (d *Device) Relaxed() bool { return d.relaxed() }

// tryRelaxed registers a page, since a provider may refuse a flag that it does not know.
func (d *Device) tryRelaxed() bool {
	if regMRWithOptions.address == 0 {
		return false
	}
	page, err := unix.Mmap(-1, 0, unix.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return false
	}
	memory, err := d.register(page, true)
	if err == nil {
		memory.Close()
	}
	_ = unix.Munmap(page) // fails only on wrong arguments
	return err == nil
}

// Close unpins the region.
func (m Memory) Close() { deregMR.release(m.mr) }

// Buffer describes a part of the region that is not empty.
func (m Memory) Buffer(part []byte) Buffer {
	return Buffer{uintptr(unsafe.Pointer(&part[0])), uint32(len(part)), m.key}
}

// Events reads a device's asynchronous events.
type Events struct {
	device *Device
	file   *os.File
	raw    syscall.RawConn
}

// Events opens the device's events. One may be open at a time.
func (d *Device) Events() (*Events, error) {
	file, raw, err := pollable(view[cContext](d.context).asyncFD)
	return &Events{d, file, raw}, err
}

// pollable gives a duplicate of the library's descriptor to Go's poller.
func pollable(fd int32) (*os.File, syscall.RawConn, error) {
	if err := unix.SetNonblock(int(fd), true); err != nil {
		return nil, nil, err
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(duplicate), "verbs events")
	raw, err := file.SyscallConn()
	return file, raw, err
}

// Serve calls runLow with each shared receive queue that reaches its limit. It
// says why the device or one of its queues has failed, or returns nil after Close.
func (e *Events) Serve(runLow func(SRQID)) error {
	var event cAsyncEvent
	var failure error
	_ = e.raw.Read(func(uintptr) bool {
		for failure == nil {
			if result, errno := getAsyncEvent.withErrno(e.device.context, uintptr(unsafe.Pointer(&event))); int32(result) != 0 {
				if errno != unix.EAGAIN {
					failure = fmt.Errorf("the device is gone: %w", errno)
				}
				break
			}
			switch event.kind {
			case eventSRQLimit:
				runLow(SRQID(event.element))
			case eventDeviceFatal, eventCQError, eventSRQError:
				failure = errors.New("the device has failed or was removed")
			}
			call(ackAsyncEvent.address, uintptr(unsafe.Pointer(&event)))
		}
		return failure != nil
	})
	return failure
}

// Close ends Serve, and may be called while that runs.
func (e *Events) Close() { e.file.Close() }
