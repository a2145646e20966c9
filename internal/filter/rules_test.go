package filter

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestAFileOfPatternsMeansTheSameHoweverItIsSaved(t *testing.T) {
	const clean = "old\n!\n# comment\n; comment\n*.o\n+ keep\n- #name"
	want := []job.Rule{{Pattern: "*.o"}, {Include: true, Pattern: "keep"}, {Pattern: "#name"}}
	for name, text := range map[string]string{
		"clean":  clean,
		"CRLF":   "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n",
		"CR":     strings.ReplaceAll(clean, "\n", "\r"),
		"blanks": strings.ReplaceAll(clean, "\n", "\n \t\n\n"),
		"UTF-16": "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"NUL":    strings.ReplaceAll(clean, "\n", "\x00"),
	} {
		p := Parser{Stdin: strings.NewReader(text), From0: name == "NUL"}
		if err := p.AddPatternFile("-", false); err != nil || !slices.Equal(p.Rules, want) || len(p.Notices) > 0 {
			t.Errorf("%s: got %v, %v and %v", name, p.Rules, p.Notices, err)
		}
	}
}

func TestFilterRules(t *testing.T) {
	for text, want := range map[string]job.Rule{
		"- a b":       {Pattern: "a b"},
		"+_a_b":       {Include: true, Pattern: "a_b"},
		"exclude  a":  {Pattern: " a"},
		"include_a":   {Include: true, Pattern: "a"},
		"P a":         {Pattern: "a", Side: job.DestSide},
		"exclude,r a": {Pattern: "a", Side: job.DestSide},
		"risk a":      {Include: true, Pattern: "a", Side: job.DestSide},
		"-s a":        {Pattern: "a", Side: job.SourceSide},
		"S a":         {Include: true, Pattern: "a", Side: job.SourceSide},
	} {
		var p Parser
		if err := p.AddRule(text); err != nil || !slices.Equal(p.Rules, []job.Rule{want}) {
			t.Errorf("%q: got %v and %v", text, p.Rules, err)
		}
	}
	for text, cause := range map[string]string{
		": .rules": "dir-merge", "-p a": `modifier "p"`, "-! a": `modifier "!"`, ".e f": `modifier "e"`, "Ps a": `modifier "s"`,
		"*.o": "no filter rule", "-*.o": "no filter rule", " a": "no filter rule", "-": "no pattern", "merge": "no file", "- [": "never closed",
	} {
		check.Error(t, new(Parser).AddRule(text), job.ErrUsage, cause)
	}
}

func TestMergedFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"outer": "- a\n.+ inner\n- c ", "inner": "b", "loop": "merge ./loop", "bad": "- a\r\n\r\nb"} {
		check.Must(t, os.WriteFile(name, []byte(text), 0o644))
	}
	var p Parser
	check.Must(t, p.AddRule(". outer"))
	if want := []job.Rule{{Pattern: "a"}, {Include: true, Pattern: "b"}, {Pattern: "c "}}; !slices.Equal(p.Rules, want) || len(p.Notices) != 1 {
		t.Errorf("got %v with the notices %v", p.Rules, p.Notices)
	}
	check.Error(t, p.AddRule(". loop"), job.ErrUsage, "merges itself")
	check.Error(t, p.AddRule(". bad"), job.ErrUsage, "bad: line 3")
	check.Error(t, p.AddRule(". missing"), job.ErrUsage, "missing: cannot read")
	check.Error(t, p.AddRule(". ."), job.ErrUsage, "is a directory")
	check.Error(t, p.AddRule(". -"), job.ErrUsage, "standard input")
}

func FuzzParser(f *testing.F) {
	f.Add("- a\r\n!\n+_b\nprotect,r c\n# d", false)
	f.Add("\xff\xfe-\x00 \x00a\x00", true)
	f.Fuzz(func(t *testing.T, text string, from0 bool) {
		for _, asRules := range []bool{false, true} {
			p := &Parser{Stdin: strings.NewReader(text), From0: from0}
			add := func(line string) error { return p.AddPattern(line, false) }
			if asRules {
				p.opened, add = maxRuleFiles-1, p.AddRule // A merge rule then opens no file.
			}
			if err := p.readFile("-", add); err != nil && !errors.Is(err, job.ErrUsage) {
				t.Fatal(err)
			}
			for _, rule := range p.Rules {
				if _, err := Compile([]job.Rule{rule}); err != nil || rule.Pattern == "" || strings.Contains(rule.Pattern, "\x00") {
					t.Fatalf("%q is taken: %v", rule.Pattern, err)
				}
			}
		}
	})
}
