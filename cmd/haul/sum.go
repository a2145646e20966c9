package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"haul/client"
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
		Args: operands(1, 1, "one operand, LOC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			o, locations, err := f.parse(cmd, args)
			if err != nil {
				return err
			}
			loc, ctx := locations[0], cmd.Context()
			algorithm = strings.ReplaceAll(strings.ToLower(algorithm), "-", "")
			if cmd.Flags().Changed("check") {
				return checkSums(cmd, loc, check, algorithm, &f, o)
			}
			algorithm = cmp.Or(algorithm, sums.SHA256)
			o.OnEvent = ui.Notices(f.output(cmd))
			listing := ui.NewSumListing(f.output(cmd), algorithm)
			err = client.Sum(ctx, loc, algorithm, o, listing.Add)
			return reported(listing.Finish(transportTo(loc), rootCause(ctx, err)))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&algorithm, "algo", "", "hash with `NAME`: sha256, md5, adler32 or blake3 (default: sha256, or what the list has)")
	flags.StringVarP(&check, "check", "c", "", "check the list in `FILE` (- is standard input)")
	flags.BoolVar(&f.opts.Sets, "set", false, "LOC is a root: take it and its members")
	f.addBase(flags)
	f.addFilters(flags)
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "with --check, print only differences")
	f.addCommon(flags)
	return cmd
}

func checkSums(cmd *cobra.Command, loc client.Location, listName, algorithm string, f *clientFlags, o client.Options) error {
	if len(o.Rules) > 0 {
		return usageError("--check takes what its list names, so filters do not apply", "leave out --include and --exclude")
	}
	list := cmd.InOrStdin()
	if listName != "-" {
		file, err := openList(listName, "--check")
		if err != nil {
			return err
		}
		defer file.Close()
		list = file
	}
	shown, started := f.output(cmd), time.Now()
	shown.Verify = true
	reporter := ui.New(shown)
	o.OnEvent = reporter.Event
	summary, err := client.CheckSums(cmd.Context(), loc, interruptible(cmd.Context(), list), algorithm, o)
	if err == nil || summary.Files+summary.Differing > 0 {
		summary.Transport, summary.Elapsed = transportTo(loc), time.Since(started)
	}
	return reported(reporter.Finish(summary, rootCause(cmd.Context(), err)))
}
