// Package jittersync stands in for sync in the build that scripts/races makes.
//
// The race detector sees only the orders that happen, and a goroutine is rarely
// overtaken right after it unlocks. Here it often is.
package jittersync

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"time"
)

// These are sync's own.
type (
	Cond      = sync.Cond
	Map       = sync.Map
	Once      = sync.Once
	Pool      = sync.Pool
	RWMutex   = sync.RWMutex
	WaitGroup = sync.WaitGroup
)

// OnceFunc is sync's own.
func OnceFunc(f func()) func() { return sync.OnceFunc(f) }

// OnceValue is sync's own.
func OnceValue[T any](f func() T) func() T { return sync.OnceValue(f) }

// OnceValues is sync's own.
func OnceValues[T, U any](f func() (T, U)) func() (T, U) { return sync.OnceValues(f) }

// Mutex is a sync.Mutex whose holder may pause as it lets go.
type Mutex struct{ sync.Mutex }

// Unlock pauses for 10 µs to 3 ms: half the time at first, and ever more rarely where it is called often.
func (m *Mutex) Unlock() {
	m.Mutex.Unlock()
	var caller [1]uintptr
	runtime.Callers(2, caller[:])
	if rand.N(2+visit(caller[0])/4) == 0 {
		time.Sleep(10 * time.Microsecond << rand.N(9))
	}
}

var visits [4093]uint32

// visit counts roughly. A lock or an atomic would order its callers, and so hide their races.
//
//go:norace
func visit(place uintptr) uint32 {
	count := &visits[place%uintptr(len(visits))]
	*count++
	return *count
}
