package filter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"haul/internal/job"
)

// maxRuleFiles bounds the work for files that merge each other.
const maxRuleFiles = 256

// Parser collects rules in rsync's syntax, in the order in which it is given them. The zero value is ready to use.
type Parser struct {
	// Stdin is what the file "-" stands for. If it is nil, that name is refused.
	Stdin io.Reader
	// Resolve, unless nil, returns the path of a file that a merge rule names.
	Resolve func(name string) string
	// From0 says that the rules in a file end with NUL.
	From0 bool

	Rules []job.Rule
	// Notices point out the patterns in files that probably do not mean what they seem to.
	Notices []job.Event

	// reading has the files that are open, the innermost last.
	reading []*ruleFile
	opened  int
}

// ruleFile is a file of rules, and the number of the line that is being read.
type ruleFile struct {
	name string
	line int
}

// AddPattern takes the argument of rsync's --include or --exclude, or one line of the file of --include-from or
// --exclude-from. The prefix "+ " or "- " overrules include, and a lone "!" drops all earlier rules.
func (p *Parser) AddPattern(text string, include bool) error {
	switch {
	case text == "":
		return nil
	case text == "!":
		p.Rules = nil
		return nil
	case strings.HasPrefix(text, "+ "), strings.HasPrefix(text, "- "):
		return p.add(job.Rule{Include: text[0] == '+', Pattern: text[2:]})
	}
	return p.add(job.Rule{Include: include, Pattern: text})
}

// AddPatternFile takes the argument of --include-from or --exclude-from.
func (p *Parser) AddPatternFile(name string, include bool) error {
	return p.readFile(name, func(line string) error { return p.AddPattern(line, include) })
}

// ruleLetters has the short name of each rule that has a long one.
var ruleLetters = map[string]string{
	"include": "+", "exclude": "-", "show": "S", "hide": "H", "risk": "R", "protect": "P", "merge": ".", "dir-merge": ":", "clear": "!",
}

// patternRules has the rules that take a pattern.
var patternRules = map[string]job.Rule{
	"+": {Include: true}, "S": {Include: true, Side: job.SourceSide}, "R": {Include: true, Side: job.DestSide},
	"-": {}, "H": {Side: job.SourceSide}, "P": {Side: job.DestSide},
}

// AddRule takes the argument of --filter, such as "- *.o", "protect_/logs" or "merge rules.txt".
func (p *Parser) AddRule(text string) error {
	if text == "" {
		return nil
	}
	letter, modifiers, argument := splitRule(text)
	rule, takesPattern := patternRules[letter]
	switch {
	case letter == "!" && modifiers+argument == "":
		p.Rules = nil
		return nil
	case letter == ":":
		return p.refuse(text, "haul does not support dir-merge rules, which read a file in each directory", `put the rules in one file, and name that with "merge"`)
	case !takesPattern && letter != ".", strings.Trim(modifiers, "/!Csrpxenw+-") != "":
		return p.refuse(text, "this is no filter rule", `begin it with "- " to exclude or with "+ " to include`)
	case letter == ".":
		return p.merge(text, modifiers, argument)
	case modifiers == "s" && rule.Side == job.BothSides:
		rule.Side = job.SourceSide
	case modifiers == "r" && rule.Side == job.BothSides:
		rule.Side = job.DestSide
	case modifiers != "":
		return p.refuseModifiers(text, modifiers)
	}
	rule.Pattern = argument
	return p.add(rule)
}

// splitRule cuts a rule at the first space or underscore, and gives its name in the short form.
func splitRule(text string) (letter, modifiers, argument string) {
	head := text
	if i := strings.IndexAny(text, " _"); i >= 0 {
		head, argument = text[:i], text[i+1:]
	}
	name, modifiers, _ := strings.Cut(head, ",")
	if letter, isLong := ruleLetters[name]; isLong || head == "" {
		return letter, modifiers, argument
	}
	return head[:1], strings.TrimPrefix(head[1:], ","), argument
}

// merge reads a file of rules, or with the modifier "+" or "-" a file of bare patterns.
func (p *Parser) merge(text, modifiers, name string) error {
	switch {
	case modifiers != "" && modifiers != "+" && modifiers != "-":
		return p.refuseModifiers(text, modifiers)
	case name == "":
		return p.refuse(text, "the rule names no file", "put a space and the file's name after it")
	}
	if p.Resolve != nil {
		name = p.Resolve(name)
	}
	if modifiers == "" {
		return p.readFile(name, p.AddRule)
	}
	return p.readFile(name, func(line string) error { return p.add(job.Rule{Include: modifiers == "+", Pattern: line}) })
}

func (p *Parser) add(rule job.Rule) error {
	switch {
	case rule.Pattern == "":
		return p.refuse("", "a filter rule has no pattern", "put a space and a pattern after the rule's name")
	case len(p.Rules) == maxRules:
		return p.refuse("", fmt.Sprintf("there are more than %d patterns", maxRules), "use wildcards, or list the files with --files-from")
	}
	if _, err := Compile([]job.Rule{rule}); err != nil {
		fault := job.AsError(err)
		return p.refuse(fault.Path, fault.Cause, fault.Remedy)
	}
	if len(p.reading) > 0 && !p.From0 && strings.TrimSpace(rule.Pattern) != rule.Pattern {
		file := p.reading[len(p.reading)-1]
		detail := fmt.Sprintf("line %d: the pattern %q begins or ends with white space, which counts as part of it", file.line, rule.Pattern)
		p.Notices = append(p.Notices, job.Event{Type: job.Notice, Path: file.name, Detail: detail})
	}
	p.Rules = append(p.Rules, rule)
	return nil
}

// readFile calls add with each line that is neither blank nor a comment.
func (p *Parser) readFile(name string, add func(line string) error) error {
	text, err := p.open(name)
	if err != nil {
		return err
	}
	defer text.Close()
	file := &ruleFile{name: name}
	p.reading = append(p.reading, file)
	defer func() { p.reading = p.reading[:len(p.reading)-1] }()

	lines := p.newScanner(text)
	for file.line = 1; lines.Scan(); file.line++ {
		line := lines.Text()
		switch {
		case strings.Contains(line, "\x00"):
			return p.refuse("", "it holds a NUL byte", "use --from0 if NULs separate the patterns")
		case line == "" || line[0] == '#' || line[0] == ';' || !p.From0 && strings.TrimSpace(line) == "":
			continue
		}
		if err := add(line); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return p.refuse("", "it is too long to be a pattern", "put one pattern on each line, or with --from0 end each with NUL")
	}
	return unreadableRules(name, lines.Err())
}

func (p *Parser) open(name string) (io.ReadCloser, error) {
	p.opened++
	switch {
	case slices.ContainsFunc(p.reading, func(f *ruleFile) bool { return f.name == name }):
		return nil, p.refuse(name, "this file of rules merges itself", "remove that rule")
	case p.opened > maxRuleFiles:
		return nil, p.refuse(name, fmt.Sprintf("the rules lie in more than %d files", maxRuleFiles), "check whether the files merge each other")
	case name != "-":
		file, err := os.Open(name)
		return file, unreadableRules(name, err)
	case p.Stdin == nil:
		return nil, p.refuse("", "standard input cannot give these rules, as it is used for something else", "put them in a file")
	}
	stdin := p.Stdin
	p.Stdin = nil
	return io.NopCloser(stdin), nil
}

// newScanner cuts a file at each NUL, or else at each LF, CRLF or CR. Lines may follow a byte-order mark.
func (p *Parser) newScanner(text io.Reader) *bufio.Scanner {
	ends := "\x00"
	if !p.From0 {
		ends, text = "\r\n", transform.NewReader(text, unicode.BOMOverride(transform.Nop))
	}
	lines := bufio.NewScanner(text)
	lines.Split(func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		end := bytes.IndexAny(data, ends)
		switch {
		case end < 0 && atEOF && len(data) > 0:
			return len(data), data, nil
		case end < 0, !atEOF && string(data[end:]) == "\r": // An LF may follow.
			return 0, nil, nil
		case bytes.HasPrefix(data[end:], []byte("\r\n")):
			return end + 2, data[:end], nil
		}
		return end + 1, data[:end], nil
	})
	return lines
}

// unreadableRules explains a failure to read a file of rules. It returns nil for nil.
func unreadableRules(name string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &job.Error{Code: job.ErrUsage, Path: name, Cause: "cannot read the file of rules: " + err.Error(), Remedy: "name a readable file, or - for standard input"}
}

func (p *Parser) refuseModifiers(text, modifiers string) error {
	return p.refuse(text, fmt.Sprintf("haul does not support the modifier %q on this rule", modifiers), "write the rule without it")
}

// refuse returns the error for a rule, with its file and line if it has those. The subject may be empty.
func (p *Parser) refuse(subject, cause, remedy string) error {
	if len(p.reading) == 0 {
		return &job.Error{Code: job.ErrUsage, Path: subject, Cause: cause, Remedy: remedy}
	}
	file := p.reading[len(p.reading)-1]
	if subject != "" {
		cause = fmt.Sprintf("%q: %s", subject, cause)
	}
	return &job.Error{Code: job.ErrUsage, Path: file.name, Cause: fmt.Sprintf("line %d: %s", file.line, cause), Remedy: remedy}
}
