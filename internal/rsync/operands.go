package rsync

import (
	"path"
	"regexp"
	"strings"

	"haul/internal/job"
	"haul/internal/run"
)

// daemonPattern matches the two ways to name a module of an rsync daemon.
var daemonPattern = regexp.MustCompile(`^(?i:rsync://)|^([^/:\[]*|[^/:\[]*\[[^/\]]*\])::`)

// homePattern matches an operand whose path begins in the far home directory.
var homePattern = regexp.MustCompile(`^[^/]*:~(/|$)`)

func parseLocation(operand string) (run.Location, error) {
	if daemonPattern.MatchString(operand) {
		return run.Location{}, job.Usage("haul cannot talk to an rsync daemon, which rsync:// and host::module name",
			"run `haul serve DIR` there and write haul://host/path, or go through ssh with host:path")
	}
	return run.ParseLocation(operand)
}

// parseSources gives each source that stands for its contents a path that ends in "/.", which is haul's way to say so.
func parseSources(operands []string) ([]run.Location, error) {
	sources := make([]run.Location, len(operands))
	for i, operand := range operands {
		// After the first source, ":path" is on the same host.
		if first := sources[0]; first.Scheme == run.SSH && strings.HasPrefix(operand, ":") {
			operand = strings.TrimSuffix(first.At("").String(), ":") + operand
		}
		source, err := parseLocation(operand)
		if err != nil {
			return nil, err
		}
		switch {
		case source.Path == "":
			source.Path = "."
		case strings.HasSuffix(source.Path, "/"):
			source.Path += "."
		case path.Base(source.Path) == "..":
			source.Path += "/."
		}
		sources[i] = source
	}
	return sources, nil
}

func standsForContents(source run.Location) bool { return path.Base(source.Path) == "." }

// farRsync matches a command's last word, if that names rsync.
var farRsync = regexp.MustCompile(`(^|[\s;&|])([^\s;&|'"]*/)?rsync\s*$`)

// farCommand returns the value of --rsync-path, with haul in the place of rsync. It is empty if that leaves the default.
func farCommand(rsyncPath string) string {
	command := strings.TrimSpace(farRsync.ReplaceAllString(rsyncPath, "${1}haul"))
	if command == "haul" {
		return ""
	}
	return command
}
