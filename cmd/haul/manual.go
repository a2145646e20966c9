package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// newManualCommand is for packagers. Cobra's own generator would read the help
// as Markdown, and so lose its tables and asterisks.
func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "manual DIR",
		Short:   "Write a manual page for each command",
		Example: "  haul manual ~/.local/share/man/man1",
		Hidden:  true,
		Args:    operands(1, 1, "one operand, a directory"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o777); err != nil {
				return err
			}
			return writeManual(args[0], cmd.Root())
		},
	}
}

func writeManual(dir string, cmd *cobra.Command) error {
	for _, sub := range listedCommands(cmd) {
		if err := writeManual(dir, sub); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, pageName(cmd)+".1"), []byte(manualPage(cmd)), 0o666)
}

func listedCommands(cmd *cobra.Command) (listed []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			listed = append(listed, sub)
		}
	}
	return listed
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func manualPage(cmd *cobra.Command) string {
	var page strings.Builder
	add := func(format string, texts ...string) {
		escaped := make([]any, len(texts))
		for i, text := range texts {
			escaped[i] = roffEscapes.Replace(text)
		}
		fmt.Fprintf(&page, format+"\n", escaped...)
	}
	add(`.TH %s 1 "" "haul %s"`+"\n.nh\n.ad l", strings.ToUpper(pageName(cmd)), buildVersion())
	add(".SH NAME\n%s \\- %s", pageName(cmd), cmd.Short)
	add(".SH SYNOPSIS\n\\fB%s\\fR\n.SH DESCRIPTION", cmd.UseLine())
	for paragraph := range strings.SplitSeq(cmp.Or(cmd.Long, cmd.Short+"."), "\n\n") {
		if strings.Contains(paragraph, "  ") { // It is a table or a sample.
			add(".PP\n.EX\n\\&%s\n.EE", paragraph)
		} else {
			add(".PP\n\\&%s", paragraph)
		}
	}
	if subs := listedCommands(cmd); len(subs) > 0 {
		add(".SH COMMANDS")
		for _, sub := range subs {
			add(".TP\n\\fB%s\\fR(1)\n\\&%s", pageName(sub), sub.Short)
		}
	}
	add(".SH OPTIONS")
	cmd.InitDefaultHelpFlag()
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		// A FlagSet with this one flag words it as --help does, with its default.
		var one pflag.FlagSet
		one.AddFlag(flag)
		if names, usage, shown := strings.Cut(strings.TrimSpace(one.FlagUsages()), "   "); shown {
			add(".TP\n\\fB%s\\fR\n\\&%s", names, strings.TrimSpace(usage))
		}
	})
	add(".SH EXAMPLES\n.EX\n\\&%s\n.EE", cmd.Example)
	if cmd.HasParent() {
		add(".SH SEE ALSO\n\\fB%s\\fR(1)", pageName(cmd.Parent()))
	}
	return page.String()
}

// roffEscapes keeps text from being read as a request, or typeset so that it cannot be pasted.
var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.")
