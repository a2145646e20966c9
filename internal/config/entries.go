package config

import (
	"haul/internal/job"
)

// Site holds a site's settings together with the file and the accounts that they were made from. Its Settings have the
// users as they were when it was put in force. Its roster follows the system's accounts from then on.
type Site struct {
	*Settings
	// Problems each concern one user, one group, one export or one name in a list. That entry is left out of the settings.
	Problems []Problem

	root     bool
	document document
	file     *siteFile
	system   *accountDB
	// groups and exports are those of the file that have no mistake. The groups are in the file's order.
	groups  []groupTable
	exports []string
	// sharers has the users by their certificates, and byUID by the accounts that they had when the file was read.
	sharers map[string][]string
	byUID   map[uint32][]string
	roster  roster
}

// Problem is why an entry is disabled.
type Problem struct {
	Err *job.Error
	// Mistake says that the file is wrong. Otherwise it is the system that lacks an account or a directory.
	Mistake bool
}

// report collects the problems of single entries of a file.
type report struct {
	document document
	problems []Problem
}

func (site *Site) newReport() *report { return &report{document: site.document} }

// checkEntry runs check, and records its error as a Problem of one entry instead of failing the whole file. It reports
// whether the entry passed.
func (r *report) checkEntry(mistake bool, check func(d *document)) bool {
	d := r.document
	d.err = nil
	check(&d)
	if d.err != nil {
		r.problems = append(r.problems, Problem{job.AsError(d.err), mistake})
	}
	return d.err == nil
}

// addMistake records that the file is wrong about one entry.
func (r *report) addMistake(k key, cause, remedy string) {
	r.checkEntry(true, func(d *document) { d.refuse(k, cause, remedy) })
}

// addMissing records that the system lacks what one entry needs.
func (r *report) addMissing(k key, cause, remedy string) {
	r.checkEntry(false, func(d *document) { d.refuse(k, cause, remedy) })
}
