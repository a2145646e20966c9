package ui

import (
	"fmt"

	"haul/internal/job"
)

// Notices returns a handler that prints notices alone, such as that the server is busy. It is for
// commands whose results come another way, so it writes to standard error even under JSON.
func Notices(o Options) func(job.Event) {
	return func(e job.Event) {
		if e.Type == job.Notice && o.shows(e.Type) {
			fmt.Fprint(o.Stderr, message("notice: ", e.Path, e.Detail))
		}
	}
}
