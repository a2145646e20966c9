//go:build linux

package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"haul/internal/lab"
)

// A row is one benchmark: the same job, given to each mover in turn.
type row struct {
	name     string
	link     link
	workload lab.Workload
	pull     bool
	user     bool
	disk     bool // the destination is on the disk
	cold     bool // so is the source, which is not cached
	movers   []mover
}

type link struct {
	lab.Config
	loopback bool // both ends run at one site
	absent   bool // the client copies by itself, and there is no server
}

type rowSpec struct{ name, movers string }

const (
	allMovers = "haul,gridftp,rsync,rsync-ssh,cp"
	// Over distance, ssh's own window limits rsync to the same low rate in every row, so few rows run rsync-ssh.
	fastMovers = "haul,gridftp,rsync"
	// With a distribution's buffers, TCP's window limits rsync's single connection in the same way.
	stockMovers = "haul,gridftp"
)

// Rows with the same workload are neighbours, since only one is kept in memory at a time, and one on the disk.
var standardRows = []rowSpec{
	{"wan/one", fastMovers},
	{"wan-stock/one", stockMovers},
	{"lossy/one", fastMovers},
	{"lossy-stock/one", stockMovers},
	{"wan/one/pull", "haul"},
	{"wan/mif", fastMovers},
	{"wan-stock/mif", stockMovers},
	{"lossy/mif", fastMovers},
	{"lossy-stock/mif", stockMovers},
	{"lossy-cubic/mif/user", stockMovers},
	{"metro/mif", fastMovers},
	{"wan/mif/pull", "haul"},
	{"300,1000,0.01-stock/huge", "haul"},
	{"metro/huge", fastMovers},
	{"local/huge", "haul,haul-clear,gridftp,rsync,rsync-ssh"},
	{"wan/small", "haul,rsync"},
	{"wan/small/disk", "haul,rsync"},
	{"local/small", "haul,rsync"},
	{"local/huge/cold", "haul,haul-clear,gridftp,rsync"},
	{"metro/huge/cold", fastMovers},
	{"copy/huge/cold", "haul,cp"},
	{"local/mif/cold", fastMovers},
}

// chooseRows returns the named rows, or else the standard ones, as far as they
// match pattern. A list of movers, if given, replaces each row's own, and a row that none of them suits is left out.
func chooseRows(names []string, pattern, movers string) ([]row, error) {
	match, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-rows: %w", err)
	}
	specs := standardRows
	if len(names) > 0 {
		specs = nil
		for _, name := range names {
			specs = append(specs, rowSpec{name, allMovers})
		}
	}
	var rows []row
	for _, spec := range specs {
		if !match.MatchString(spec.name) {
			continue
		}
		if movers != "" {
			spec.movers = movers
		}
		r, err := parseRow(spec)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", spec.name, err)
		}
		if len(r.movers) > 0 {
			rows = append(rows, r)
		}
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("no row matches %q and suits the movers; -list shows them", pattern)
	}
	return rows, nil
}

func parseRow(spec rowSpec) (r row, err error) {
	r.name = spec.name
	parts := strings.Split(spec.name, "/")
	if len(parts) < 2 {
		return r, fmt.Errorf("a row is LINK/WORKLOAD, such as %s, and flags come before rows", standardRows[0].name)
	}
	r.link, err = parseLink(parts[0])
	if err != nil {
		return r, err
	}
	r.workload, err = lab.ParseWorkload(parts[1])
	if err != nil {
		return r, err
	}
	for _, variant := range parts[2:] {
		switch variant {
		case "pull":
			r.pull = true
		case "user":
			r.user = true
		case "disk":
			r.disk = true
		case "cold":
			r.disk, r.cold = true, true
		default:
			return r, fmt.Errorf("unknown variant %q: use pull, user, disk or cold", variant)
		}
	}
	if r.pull && r.link.absent {
		return r, errors.New("a local copy has no server to pull from; leave out /pull")
	}
	for name := range strings.SplitSeq(spec.movers, ",") {
		m, err := parseMover(name)
		if err != nil {
			return r, err
		}
		if m.suits(r.link) {
			r.movers = append(r.movers, m)
		}
	}
	return r, nil
}

var namedLinks = map[string]string{
	"copy":  "0,0,0",
	"local": "0,0,0",
	"metro": "20,4000,0",
	"wan":   "100,1000,0",
	"lossy": "100,1000,0.1",
}

func parseLink(name string) (l link, err error) {
	shape := name
	if s, ok := strings.CutSuffix(name, "-stock"); ok {
		shape, l.Hosts = s, lab.Stock
	} else if s, ok := strings.CutSuffix(name, "-cubic"); ok {
		shape, l.Hosts = s, lab.StockNoBBR
	}
	l.loopback, l.absent = shape == "local", shape == "copy"
	if numbers, ok := namedLinks[shape]; ok {
		shape = numbers
	}
	unknown := fmt.Errorf("unknown link %q: use copy, local, metro, wan, lossy or RTT_MS,MBIT,LOSS_PERCENT", name)
	fields := strings.Split(shape, ",")
	var n [3]float64
	if len(fields) != len(n) {
		return l, unknown
	}
	for i, field := range fields {
		n[i], err = strconv.ParseFloat(field, 64)
		if err != nil {
			return l, unknown
		}
	}
	l.RTT, l.Mbit, l.Loss = time.Duration(n[0]*float64(time.Millisecond)), n[1], n[2]/100
	return l, l.Validate()
}
