// Package rsync is the front end of `haul rsync`. It turns rsync's command line into a job,
// and shows the job's events and outcome with rsync's output and exit codes.
//
// Each of rsync's options is a row of a table: options.go has those that haul honours, and refusals.go the rest.
package rsync

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"haul/internal/job"
)

const seeHelp = "see 'haul rsync --help'"

// option is one of rsync's options.
type option struct {
	// names has its long names and its letter, separated by spaces. The first is the one for messages.
	names string
	// value is what the help calls its value. It is empty for an option that takes none.
	value string
	help  string
	set   func(value string) error
	// unset is what --no-NAME does. It is nil if rsync has no such form.
	unset func()
}

// flag is the option's name as it is typed.
func (o *option) flag() string {
	name, _, _ := strings.Cut(o.names, " ")
	return dashed(name)
}

func dashed(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

// table finds options by name.
type table []option

// find returns the option with a long name or a letter, or nil.
func (t table) find(name string) *option {
	for i := range t {
		if slices.Contains(strings.Fields(t[i].names), name) {
			return &t[i]
		}
	}
	return nil
}

// findLong returns the option that --name stands for, or nil.
func (t table) findLong(name string) *option {
	if found := t.find(name); found != nil && len(name) > 1 {
		return found
	}
	positive, negated := strings.CutPrefix(name, "no-")
	found := t.find(positive)
	if !negated || found == nil || found.unset == nil {
		return nil
	}
	return &option{names: name, set: does(found.unset)}
}

// Knows reports whether rsync has a flag, such as -a, --archive or --no-p.
func Knows(flag string) bool {
	all := new(settings).table()
	if name, isLong := strings.CutPrefix(flag, "--"); isLong {
		return all.findLong(name) != nil
	}
	return len(flag) == 2 && all.find(flag[1:]) != nil
}

// parser reads arguments as rsync does: options may follow operands, take effect in order, and are never abbreviated.
type parser struct {
	options table
	// own has haul's own flags, which are taken where rsync has none of that name.
	own      *pflag.FlagSet
	rest     []string
	operands []string
}

func (p *parser) parse() error {
	for len(p.rest) > 0 {
		var err error
		switch arg := p.next(); {
		case arg == "--":
			p.operands = append(p.operands, p.rest...)
			return nil
		case strings.HasPrefix(arg, "--"):
			err = p.parseLong(arg[2:])
		case strings.HasPrefix(arg, "-") && arg != "-":
			err = p.parseLetters(arg[1:])
		default:
			p.operands = append(p.operands, arg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) next() string {
	arg := p.rest[0]
	p.rest = p.rest[1:]
	return arg
}

func (p *parser) parseLong(arg string) error {
	name, value, hasValue := strings.Cut(arg, "=")
	o := p.options.findLong(name)
	if o == nil {
		o = p.findOwn(name)
	}
	switch {
	case o == nil:
		return job.Usage("--"+name+": unknown option", seeHelp)
	case o.value == "" && hasValue:
		return job.Usage("--"+name+" takes no value", "leave out ="+value)
	}
	return p.apply(o, value, hasValue)
}

func (p *parser) findOwn(name string) *option {
	flag := p.own.Lookup(name)
	switch {
	case flag == nil:
		return nil
	case flag.NoOptDefVal != "":
		return &option{names: name, set: func(string) error { return p.own.Set(name, flag.NoOptDefVal) }}
	}
	return &option{names: name, value: "VALUE", set: func(value string) error {
		if err := p.own.Set(name, value); err != nil {
			return job.Usage(err.Error(), seeHelp)
		}
		return nil
	}}
}

// parseLetters reads a cluster such as avze. What follows a letter that takes a value is that value.
func (p *parser) parseLetters(letters string) error {
	for i, letter := range letters {
		o := p.options.find(string(letter))
		if o == nil {
			return job.Usage("-"+string(letter)+" in -"+letters+": unknown option", seeHelp)
		}
		if o.value != "" {
			value := letters[i+1:]
			return p.apply(o, strings.TrimPrefix(value, "="), value != "")
		}
		if err := o.set(""); err != nil {
			return err
		}
	}
	return nil
}

// apply sets an option. If that lacks its value, the next argument is the value.
func (p *parser) apply(o *option, value string, hasValue bool) error {
	if o.value != "" && !hasValue {
		if len(p.rest) == 0 {
			return job.Usage(o.flag()+" lacks its value", "add one")
		}
		value = p.next()
	}
	return o.set(value)
}
