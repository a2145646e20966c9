package job

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// SettingError is a failure whose message names settings, which each kind of caller has its own words for.
// In its texts, {Name} stands for the setting of that name in package client, and {0} for the first of Args.
// It unwraps to a *Error that uses those Go names. A command line gets its own with SettingNames.Apply.
type SettingError struct {
	Code          Code
	Path          string
	Cause, Remedy string
	// Subject, unless empty, takes the place of Path. It names a setting, for an input that has no path.
	Subject string
	// Alternative, unless empty, is a second remedy, which a caller that lacks its setting may clear.
	Alternative string
	// Args hold all text that comes from a user or a peer, so that none of it is taken for a setting.
	Args []string
}

func (e *SettingError) Error() string { return e.Unwrap().Error() }
func (e *SettingError) Unwrap() error { return SettingNames(nil).Apply(e) }

// SettingNames has a caller's words for the settings. One that it lacks keeps its Go name.
type SettingNames map[string]string

var placeholder = regexp.MustCompile(`\{[\w. ]+\}`)

// Apply turns a SettingError into a *Error that uses these names. It returns any other error as it is.
func (n SettingNames) Apply(err error) error {
	e, ok := errors.AsType[*SettingError](err)
	if !ok {
		return err
	}
	fill := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(name string) string {
			name = strings.Trim(name, "{}")
			if i, err := strconv.Atoi(name); err == nil {
				return e.Args[i]
			}
			return cmp.Or(n[name], name)
		})
	}
	remedy := e.Remedy
	if e.Alternative != "" {
		remedy += ", or " + e.Alternative
	}
	return &Error{Code: e.Code, Path: cmp.Or(fill(e.Subject), e.Path), Cause: fill(e.Cause), Remedy: fill(remedy)}
}
