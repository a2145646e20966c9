package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"haul/internal/job"
	"haul/internal/sums"
	"haul/internal/ui"
)

func newSumCommand() *cobra.Command {
	var (
		f                clientFlags
		algorithm, check string
	)
	cmd := &cobra.Command{
		Use:        "sum LOC",
		SuggestFor: []string{"checksum", "hash"},
		Short:      "Write or check a list of checksums",
		Long: `Write a list of checksums in sha256sum's format, or check one. Files are hashed where
they lie, so no file data moves.

Names are relative to LOC if that is a directory, and else to the directory that holds
it, or to --base. With --set, names in a plotfile begin with its directory. Run
'sha256sum -c' where the names start. A difference makes the exit status 7.`,
		Example: `  # Make a list at one site, and hold another to it:
  haul sum results > results.sha256
  haul sum --check results.sha256 haul://far.example.org/results

  # A set's root and members, for an archive that wants MD5:
  haul sum --set --algo md5 dump_0900.root`,
		Args:    operands(1, 1, "one operand, LOC"),
		PreRunE: f.parse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			loc, ctx := f.job.Sources[0], cmd.Context()
			algorithm = strings.ReplaceAll(strings.ToLower(algorithm), "-", "")
			if cmd.Flags().Changed("check") {
				return checkSums(cmd, check, algorithm, &f)
			}
			algorithm = cmp.Or(algorithm, sums.SHA256)
			f.caller.OnEvent = ui.Notices(f.output(cmd))
			listing := ui.NewSumListing(f.output(cmd), algorithm)
			err := runner.Sum(ctx, f.job, f.caller, algorithm, listing.Add)
			return reported(listing.Finish(transportTo(loc), explain(ctx, err)))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&algorithm, "algo", "", "hash with `NAME`: sha256, md5, adler32 or blake3 (default: sha256, or what the list has)")
	flags.StringVarP(&check, "check", "c", "", "check the list in `FILE` (- is standard input)")
	flags.BoolVar(&f.job.Sets, "set", false, "LOC is a root: take it and its members")
	f.addBase(flags)
	f.addFilters(flags)
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "with --check, print only differences")
	f.addCommon(flags)
	return cmd
}

func checkSums(cmd *cobra.Command, listName, algorithm string, f *clientFlags) error {
	if len(f.job.Rules) > 0 || f.job.OneFileSystem {
		return job.Usage("--check takes what its list names, so filters do not apply", "leave out --include and --exclude")
	}
	list, closeList, err := openList(cmd, listName, "--check")
	if err != nil {
		return err
	}
	defer closeList()
	shown, started := f.output(cmd), time.Now()
	shown.Verify = true
	reporter := ui.New(shown)
	f.caller.OnEvent = reporter.Event
	summary, err := runner.CheckSums(cmd.Context(), f.job, f.caller, list, algorithm)
	if err == nil || summary.Files+summary.Differing > 0 {
		summary.Transport, summary.Elapsed = transportTo(f.job.Sources[0]), time.Since(started)
	}
	return reported(reporter.Finish(summary, explain(cmd.Context(), err)))
}
