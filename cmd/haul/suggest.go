package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/rsync"
)

// parseError turns cobra's complaint about a command line into a usage error with a remedy.
func parseError(cmd *cobra.Command, args []string, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if refusal, ok := errors.AsType[*job.Error](flagNames.Apply(invalid.Unwrap())); ok {
			return config.InFlag("--"+invalid.GetFlag().Name, refusal)
		}
	}
	if !cmd.HasParent() && len(args) > 0 && strings.HasPrefix(args[0], "-") {
		return job.Usage("expected a command, but got "+args[0], "put flags after the command, and "+seeHelp(cmd))
	}
	var hints []string
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		hints = flagHints(cmd, unknown)
	}
	if depth := strings.Count(cmd.CommandPath(), " "); cmd.HasSubCommands() && len(args) > depth {
		hints = commandHints(cmd, args[depth])
	}
	return job.Usage(err.Error(), strings.Join(append(hints, seeHelp(cmd)), "; "))
}

// commandHints names the command below cmd that a word may have meant.
func commandHints(cmd *cobra.Command, word string) []string {
	var names []string
	for _, sub := range cmd.Commands() {
		if slices.Contains(sub.SuggestFor, word) {
			word = sub.Name()
		}
		if !sub.Hidden {
			names = append(names, sub.Name())
		}
	}
	if meant := closest(word, names); meant != "" {
		return []string{"try '" + cmd.CommandPath() + " " + meant + "'"}
	}
	return nil
}

// flagHints says what to write in place of a flag that cmd lacks.
func flagHints(cmd *cobra.Command, unknown *pflag.NotExistError) (hints []string) {
	name := unknown.GetSpecifiedName()
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	typed := "-" + name
	if unknown.GetSpecifiedShortnames() == "" {
		typed = "--" + name
		if meant := closest(name, names); meant != "" {
			hints = append(hints, "try --"+meant)
		}
	}
	if copies := cmd.Name() == "cp" || cmd.Name() == "sync"; !copies || !rsync.Knows(typed) {
		return hints
	}
	if instead, known := rsyncFlagRemedies[name]; known {
		return []string{instead, useRsync}
	}
	return []string{useRsync}
}

// rsyncFlagRemedies has the remedies for the flags of rsync that haul's own commands do not need.
var rsyncFlagRemedies = map[string]string{
	"a":        keptAlways,
	"archive":  keptAlways,
	"r":        "leave it out, as sync always takes the whole tree",
	"P":        resumedAlways,
	"progress": resumedAlways,
	"partial":  resumedAlways,
}

const (
	useRsync      = "to keep rsync's own flags, run 'haul rsync'"
	keptAlways    = "modes, times and links are always kept, so leave it out, and use sync or cp -r for a tree"
	resumedAlways = "leave it out, as haul always shows progress and resumes"
)

// closest returns the name that a word most likely is a slip for, or "" if none is near.
func closest(word string, names []string) (meant string) {
	word = strings.ToLower(word)
	least := 1 + min(len(word)/2, 2)
	for _, name := range names {
		distance := levenshtein.ComputeDistance(word, name)
		if sameLetters(word, name) || len(word) >= 3 && strings.HasPrefix(name, word) {
			distance = min(distance, 1)
		}
		if distance < least {
			meant, least = name, distance
		}
	}
	return meant
}

func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}
