package record

import (
	"path/filepath"
	"strings"

	"haul/internal/job"
)

// Below returns the path of a file below a directory of this host, or "." if the two are one. Neither need exist.
func Below(dir, file string) (path string, isBelow bool) {
	path, err := filepath.Rel(Resolve(dir), Resolve(file))
	return path, err == nil && filepath.IsLocal(path)
}

var wildcards = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// Spare returns the rules that keep a job from copying, replacing or deleting one path. They must come before all others.
func Spare(path string, deleteExcluded bool) []job.Rule {
	if strings.ContainsAny(path, "*?[") { // Only in a pattern with one of these is a backslash special.
		path = wildcards.Replace(path)
	}
	rules := []job.Rule{{Pattern: "/" + path}}
	if deleteExcluded {
		rules = append(rules, job.Rule{Pattern: "/" + path, Side: job.DestSide})
	}
	return rules
}
