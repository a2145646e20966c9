package main

import (
	"github.com/spf13/pflag"

	"haul/internal/units"
)

// addSkips adds the flags that choose which files need to be sent.
func (f *clientFlags) addSkips(fs *pflag.FlagSet) {
	o := &f.job
	fs.StringArrayVar(&o.LinkDest, "link-dest", nil, "hard-link the files that are unchanged in the earlier copy `DIR`, relative to DST (repeatable)")
	fs.BoolVar(&o.SizeOnly, "size-only", false, "take files of equal size for equal, whatever their times (not the files of sets)")
	fs.BoolVarP(&o.IgnoreTimes, "ignore-times", "I", false, "never take an equal time for equal contents: compare the contents")
	fs.BoolVar(&o.Skip.Existing, "ignore-existing", false, "skip what DST has already")
	fs.BoolVar(&o.Skip.Missing, "existing", false, "skip what DST lacks, and so only update")
	fs.Func("min-size", "skip files that are smaller than `SIZE`, such as 4KiB", func(text string) (err error) {
		o.Skip.SmallerThan, err = units.ParseSize(text)
		return err
	})
	fs.Func("max-size", "skip files that are larger than `SIZE`, such as 2GB", func(text string) error {
		size, err := units.ParseSize(text)
		o.Skip.LargerThan = &size
		return err
	})
}
