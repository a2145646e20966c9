// Package integration tests the haul binary as its users run it: real processes,
// sockets and files, with faults injected around it.
package integration
