package main

import (
	"os"

	"golang.org/x/sys/unix"
)

// pipeSize is the most that Linux lets an ordinary user ask for by default. A pipe begins with a sixteenth of it.
const pipeSize = 1 << 20

// widenPipe lets haul and the program at the pipe's other end work for longer before one waits for the other.
func widenPipe(file *os.File) {
	if size, err := unix.FcntlInt(file.Fd(), unix.F_GETPIPE_SZ, 0); err == nil && size < pipeSize {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, pipeSize) // A refusal costs only speed.
	}
}
