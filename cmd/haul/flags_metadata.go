package main

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"
)

// addMetadata adds the flags that change or leave out metadata, and those for special files.
func (f *clientFlags) addMetadata(fs *pflag.FlagSet) {
	o := &f.job
	fs.BoolVar(&o.Omit.Modes, "no-perms", false, "leave existing modes alone, and let DST's umask or default ACL limit new ones")
	fs.Func("chmod", "change the source's modes by `CHANGES`, such as Dg+s,ug+rw or D755,F644 (repeatable)", notEmpty(func(changes string) {
		if o.Chmod != "" {
			o.Chmod += ","
		}
		o.Chmod += changes
	}))
	fs.Func("chown", "give everything to `USER:GROUP`, USER or :GROUP, as named at DST", notEmpty(func(owners string) { o.Chown = owners }))
	fs.BoolVarP(&o.Omit.DirTimes, "omit-dir-times", "O", false, "do not set the times of directories")
	f.addSpecials(fs)
}

func (f *clientFlags) addSpecials(fs *pflag.FlagSet) {
	fs.BoolVar(&f.job.Preserve.Specials, "specials", false, "take named pipes and sockets too")
	fs.BoolVar(&f.job.Preserve.Devices, "devices", false, "take device files too (to make them, the receiving end needs root and --allow-privileged)")
}

// notEmpty refuses an empty value, as from a shell variable that is not set. A job would take it for no option at all.
func notEmpty(set func(string)) func(string) error {
	return func(text string) error {
		if strings.TrimSpace(text) == "" {
			return errors.New("it is empty")
		}
		set(text)
		return nil
	}
}
