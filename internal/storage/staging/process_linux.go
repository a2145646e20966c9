package staging

import (
	"os"
	"strconv"
	"strings"
)

// pidNamespace is the same wherever on one host process ids mean the same, also after a reboot.
func pidNamespace() string {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return namespace
}

// startTime tells apart the processes that have had one id. It is empty for one that cannot be looked at.
func startTime(pid int) string {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	const state, started = 0, 19 // The fields are counted from after the command's name.
	switch {
	case len(fields) <= started:
		return ""
	case fields[state] == "Z":
		return "ended"
	default:
		return fields[started]
	}
}
