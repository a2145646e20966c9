// Package verbs binds libibverbs, which it loads when it is first needed.
//
// Nothing here is safe for concurrent use unless it says so. Whoever makes an
// object closes it, before those that it was made from.
package verbs

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// function is an entry point of the library.
type function struct {
	name    string
	address uintptr
}

var functions []*function

func declare(name string) *function {
	functions = append(functions, &function{name: name})
	return functions[len(functions)-1]
}

var (
	errnoLocation      = declare("__errno_location")
	getDeviceList      = declare("ibv_get_device_list")
	freeDeviceList     = declare("ibv_free_device_list")
	getDeviceName      = declare("ibv_get_device_name")
	openDevice         = declare("ibv_open_device")
	closeDevice        = declare("ibv_close_device")
	queryDevice        = declare("ibv_query_device")
	queryPort          = declare("ibv_query_port")
	getAsyncEvent      = declare("ibv_get_async_event")
	ackAsyncEvent      = declare("ibv_ack_async_event")
	allocPD            = declare("ibv_alloc_pd")
	deallocPD          = declare("ibv_dealloc_pd")
	regMR              = declare("ibv_reg_mr")
	deregMR            = declare("ibv_dereg_mr")
	createCompChannel  = declare("ibv_create_comp_channel")
	destroyCompChannel = declare("ibv_destroy_comp_channel")
	createCQ           = declare("ibv_create_cq")
	destroyCQ          = declare("ibv_destroy_cq")
	getCQEvent         = declare("ibv_get_cq_event")
	ackCQEvents        = declare("ibv_ack_cq_events")
	wcStatusString     = declare("ibv_wc_status_str")
	createSRQ          = declare("ibv_create_srq")
	modifySRQ          = declare("ibv_modify_srq")
	destroySRQ         = declare("ibv_destroy_srq")
	createQP           = declare("ibv_create_qp")
	modifyQP           = declare("ibv_modify_qp")
	destroyQP          = declare("ibv_destroy_qp")
	createAH           = declare("ibv_create_ah")
	destroyAH          = declare("ibv_destroy_ah")
)

// regMRWithOptions came with relaxed ordering, in rdma-core 28. Its address stays 0 with an older library.
var regMRWithOptions = &function{name: "ibv_reg_mr_iova2"}

// Calls counts the calls into the library that have arguments. purego allocates for each of them, which tests of
// allocations subtract.
var Calls atomic.Int64

// Load loads the library once, and says why if it cannot.
var Load = sync.OnceValue(func() error {
	const library = "libibverbs.so.1"
	_ = resolve(library, []*function{regMRWithOptions})
	return resolve(library, functions)
})

// object calls a function that returns a pointer, or else sets errno.
//
//go:uintptrescapes
func (f *function) object(args ...uintptr) (uintptr, error) {
	pointer, errno := f.withErrno(args...)
	if pointer == 0 {
		return 0, fmt.Errorf("%s: %w", f.name, errno)
	}
	return pointer, nil
}

// withErrno stays on one thread, since errno is the thread's.
//
//go:uintptrescapes
func (f *function) withErrno(args ...uintptr) (uintptr, syscall.Errno) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	errno := view[int32](call(errnoLocation.address))
	*errno = 0
	return call(f.address, args...), syscall.Errno(*errno)
}

// status calls a function that returns an error number.
//
//go:uintptrescapes
func (f *function) status(args ...uintptr) error {
	if errno := int32(call(f.address, args...)); errno != 0 {
		return fmt.Errorf("%s: %w", f.name, syscall.Errno(max(errno, -errno)))
	}
	return nil
}

// release ignores failure, which means that the device is gone with all that it held.
func (f *function) release(object uintptr) { call(f.address, object) }

// view returns a typed pointer to memory that the library owns.
func view[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// goString copies a C string.
func goString(address uintptr) string { return unix.BytePtrToString(view[byte](address)) }
