package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"haul/internal/lab"
)

// stepKind says what the reader of a page does with a step.
type stepKind int

const (
	typeHere      stepKind = iota // a command after "$ " in a console block
	typeFar                       // a command after "far$ "
	typeFarAsRoot                 // a command after "far# "
	saveScript                    // an sh block, whose second line names its file
	schedule                      // the command of a crontab block
)

// manualStep is one thing that a page tells its reader to do.
type manualStep struct {
	kind stepKind
	text string
	// shown is the output that the page prints below a command.
	shown string
}

func readManualPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(lab.ModuleDir(t), "docs", name))
	must(t, err)
	return string(text)
}

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	// cron ends a command at a percent sign.
	crontabLine = regexp.MustCompile(`^(?:[-\d*/,]+ ){5}([^%\n]+)\n$`)
)

// manualSteps returns the steps in all blocks of a text. A block that cannot be run fails the test.
func manualSteps(t *testing.T, text string) []manualStep {
	t.Helper()
	var steps []manualStep
	for _, block := range fencedBlock.FindAllStringSubmatch(text, -1) {
		language, body := block[1], block[2]
		switch {
		case language == "console":
			steps = append(steps, consoleSteps(t, body)...)
		case language == "sh" && scriptFile.MatchString(body):
			steps = append(steps, manualStep{kind: saveScript, text: body})
		case language == "crontab" && crontabLine.MatchString(body):
			steps = append(steps, manualStep{kind: schedule, text: crontabLine.FindStringSubmatch(body)[1]})
		default:
			t.Fatalf("this block is no console session, no script that names its file, and no line for cron:\n%s", block[0])
		}
	}
	return steps
}

// scriptFile finds a script's path below the home directory.
var scriptFile = regexp.MustCompile(`^#!/bin/sh\n# ~/(\S+)`)

// consoleSteps splits a session into commands and their output. A command that ends in && goes on in the next line.
func consoleSteps(t *testing.T, session string) []manualStep {
	t.Helper()
	var steps []manualStep
	for line := range strings.Lines(session) {
		prompt, command, _ := strings.Cut(line, " ")
		last := len(steps) - 1
		switch {
		case prompt == "$":
			steps = append(steps, manualStep{kind: typeHere, text: command})
		case prompt == "far$":
			steps = append(steps, manualStep{kind: typeFar, text: command})
		case prompt == "far#":
			steps = append(steps, manualStep{kind: typeFarAsRoot, text: command})
		case last < 0:
			t.Fatalf("this session does not begin with a command:\n%s", session)
		case strings.HasSuffix(steps[last].text, "&&\n"):
			steps[last].text += line
		default:
			steps[last].shown += line
		}
	}
	return steps
}

// changingOutput matches what differs from one run to the next: times, rates, what follows from them, and addresses.
var changingOutput = regexp.MustCompile(strings.Join([]string{
	` in [\d.]+(µs|ms|s|m\d+s)\b`,
	` at [\d.]+ \w?B/s \([\d.]+ \w?bit/s\)`,
	`[\d.,]+\w? bytes/sec`,
	`\d+ lanes?`,
	`limited by (network|cpu|(source|destination) storage)`,
	`[-\d]{10}T[:\d]{8}\S* \[\d+\]`,
	`listening on \S+`,
	`token [0-9a-f]{12}, which lasts until \S+`,
	`haul://[^/ ]+`,
	`(?m:^|job |wait )[a-z2-7]{12}\b`,
}, "|"))

// stableLines returns the part of an output that every run must repeat. The lines are sorted, since files finish in any order.
func stableLines(output string) []string {
	lines := strings.Split(strings.TrimRight(changingOutput.ReplaceAllString(output, "…"), "\n"), "\n")
	slices.Sort(lines)
	return lines
}
