//go:build linux

package main

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A processTree follows the descendants of this process through /proc.
type processTree struct {
	// unrelated holds the other processes. They are not read again, which keeps a sample cheap on a busy machine.
	unrelated map[int]bool
}

// A status is part of /proc/PID/status, with sizes in bytes.
type status struct {
	parent int   // zero if the process is gone
	peak   int64 // since it last called exec
	own    int64 // anonymous and shared memory
	mapped int64 // mostly code, which processes have in common
}

func (f *processTree) members() map[int]status {
	entries, _ := os.ReadDir("/proc") // a partial listing is still a sample
	unrelated, candidates := map[int]bool{}, map[int]status{}
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err != nil {
			continue
		} else if f.unrelated[pid] {
			unrelated[pid] = true
		} else {
			candidates[pid] = readStatus(pid)
		}
	}
	self, members := os.Getpid(), map[int]status{}
	for pid, st := range candidates {
		ancestor := st.parent
		for steps := len(candidates); steps > 0 && ancestor != self && candidates[ancestor].parent != 0; steps-- {
			ancestor = candidates[ancestor].parent
		}
		// Anything else lost a parent during the listing, and is looked at again.
		if ancestor == self {
			members[pid] = st
		} else if ancestor <= 1 || unrelated[ancestor] {
			unrelated[pid] = true
		}
	}
	f.unrelated = unrelated
	return members
}

// resident returns the memory that the descendants hold now, counting code once. If one of them has held more at its
// peak, it returns that.
func (f *processTree) resident() int64 {
	var own, mapped, peak int64
	for _, st := range f.members() {
		own += st.own
		mapped, peak = max(mapped, st.mapped), max(peak, st.peak)
	}
	return max(own+mapped, peak)
}

func (f *processTree) signal(sig unix.Signal) {
	for pid := range f.members() {
		_ = unix.Kill(pid, sig) // it may have just ended
	}
}

func readStatus(pid int) (st status) {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		switch key {
		case "PPid":
			st.parent = int(number(value))
		case "VmHWM":
			st.peak = number(value) << 10
		case "RssAnon", "RssShmem":
			st.own += number(value) << 10
		case "RssFile":
			st.mapped = number(value) << 10
		}
	}
	return st
}

func number(value string) int64 {
	n, _ := strconv.ParseInt(strings.Trim(value, " \t\nkB"), 10, 64)
	return n
}
