package main

import (
	"time"

	"github.com/spf13/pflag"

	"haul/internal/units"
)

// durationFlag is a length of time, in any form that package units reads.
type durationFlag time.Duration

func addDuration(fs *pflag.FlagSet, to *time.Duration, name string, byDefault time.Duration, usage string) {
	*to = byDefault
	fs.Var((*durationFlag)(to), name, usage)
}

func (d *durationFlag) Set(text string) error {
	span, err := units.ParseDuration(text)
	*d = durationFlag(span)
	return err
}

// String gives "0" for zero, which keeps a default of zero out of the help.
func (d *durationFlag) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (*durationFlag) Type() string { return "duration" }
