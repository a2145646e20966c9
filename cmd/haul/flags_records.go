package main

import (
	"errors"

	"github.com/spf13/pflag"
)

// addRecords adds the flags that name the files in which a job says what has happened.
func (f *clientFlags) addRecords(fs *pflag.FlagSet) {
	fs.Func("failed-list", "write the paths that failed to `FILE`, for --files-from to retry", setFileName(&f.caller.Records.FailedList))
	fs.Func("manifest", "write each file's SHA-256 checksum to `FILE`, for 'haul sum --check'", setFileName(&f.caller.Records.Manifest))
	f.addLogFile(fs)
}

func (f *clientFlags) addLogFile(fs *pflag.FlagSet) {
	fs.Func("log-file", "append a line with the time to `FILE` for each change and failure, and the summary", setFileName(&f.caller.Records.Log))
}

// setFileName refuses the empty name that an unset variable gives, which would otherwise turn the flag off.
func setFileName(to *string) func(string) error {
	return func(name string) error {
		if name == "" {
			return errors.New("the name of the file is empty")
		}
		*to = name
		return nil
	}
}
