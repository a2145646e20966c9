package fileset

import "errors"

// ErrOffline is for a File to return from ReadAt if its contents are on tape and
// its Tree does not recall them. Such a member is present, and only its size is checked.
var ErrOffline = errors.New("it is offline, and reading it would recall it from tape")
