package main

import (
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/ui"
	"haul/internal/units"
	"haul/server"
)

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Keep a server's token, or make, list and revoke tokens",
		Long: `"token add" and "token ftp" are for clients, and need only a token. Run the others where
the server runs, with the --config or --token-file that it was started with. They take effect at once.`,
		Example: `  haul token add far.token
  haul token new --config haul.toml --user ann --path data/run7 --rights read --expires 30d > ann.token
  haul token ls --config haul.toml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return job.Usage("token needs one of add, new, ls, revoke and ftp", seeHelp(cmd))
		},
	}
	cmd.AddCommand(newTokenAddCommand(), newTokenNewCommand(), newTokenListCommand(), newTokenRevokeCommand(), newTokenFTPCommand())
	return cmd
}

// addServerFlags adds the flags that name a server on this host.
func addServerFlags(cmd *cobra.Command, o *server.Options) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&o.Config, "config", "", "the server's settings are in `FILE`")
	cmd.Flags().StringVar(&o.TokenFile, "token-file", "", "the server of one directory keeps its own token in `FILE` (default: in the user's configuration directory)")
	cmd.MarkFlagsMutuallyExclusive("config", "token-file")
}

func newTokenNewCommand() *cobra.Command {
	var (
		o       server.Options
		token   server.Token
		expires string
	)
	cmd := &cobra.Command{
		Use:   "new",
		Short: "Make a token, limited by path, rights and time",
		Long:  "Print a new token, which is shown only this once. Its id goes to standard error.",
		Example: `  # For a user of a site, with all that user's rights:
  haul token new --config haul.toml --user ann > ann.token

  # For someone who may only put files into one directory of "haul serve DIR", for a week:
  haul token new --path incoming/bob --rights write --expires 7d > bob.token`,
		Args: operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("expires") {
				span, err := units.ParseDuration(expires)
				if err != nil {
					return config.InFlag("--expires", err)
				}
				token.Expires = time.Now().Add(span + time.Second - 1).Truncate(time.Second)
			}
			line, made, err := server.NewToken(o, token)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), line)
			fmt.Fprintf(cmd.ErrOrStderr(), "Made token %s. Keep it secret, in a file that only its user can read.\n", made.ID)
			return nil
		},
	}
	addServerFlags(cmd, &o)
	cmd.Flags().StringVar(&token.User, "user", "", "it logs in as the site's user `NAME`")
	cmd.Flags().StringVar(&token.Path, "path", "", "it reaches only the directory `PATH`, as in a location")
	cmd.Flags().StringVar(&token.Rights, "rights", "read,write,delete", "it has no more than the rights in `LIST`")
	cmd.Flags().StringVar(&expires, "expires", "", "it lasts for `DURATION`, such as 12h or 30d (default: until it is revoked)")
	cmd.Flags().StringVar(&token.Note, "note", "", "remember `TEXT` with it")
	return cmd
}

func newTokenListCommand() *cobra.Command {
	var (
		o      server.Options
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the tokens that were made, without their secrets",
		Example: "  haul token ls --config haul.toml",
		Args:    operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			tokens, err := server.ListTokens(o)
			if err == nil || len(tokens) > 0 {
				ui.PrintTokens(cmd.OutOrStdout(), tokens, asJSON)
			}
			return err
		},
	}
	addServerFlags(cmd, &o)
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON object a line")
	return cmd
}

func newTokenRevokeCommand() *cobra.Command {
	var o server.Options
	cmd := &cobra.Command{
		Use:     "revoke ID",
		Short:   "Revoke a token, and end its sessions",
		Example: "  haul token revoke --config haul.toml 3f9a0c51d27e",
		Args:    operands(1, 1, "one operand, ID"),
		RunE:    func(_ *cobra.Command, args []string) error { return server.RevokeToken(o, args[0]) },
	}
	addServerFlags(cmd, &o)
	return cmd
}

func newTokenAddCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "add FILE",
		Short: "Keep a token, so that commands need no --token-file",
		Long: `Keep the tokens of FILE, or of standard input for -, in this user's default token file.
Commands then log in with them. A newer token for the same server takes the older one's place.`,
		Example: `  haul token add far.token

  # Without a copy on the way:
  ssh far.example.org cat .config/haul/token | haul token add -`,
		Args: operands(1, 1, "one operand, FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := auth.CheckFileName(args[0]); err != nil {
				return err
			}
			file, closeFile, err := openList(cmd, args[0], "token add")
			if err != nil {
				return err
			}
			defer closeFile()
			added, err := auth.AddTokens(args[0], file)
			if err != nil {
				return err
			}
			out, kept := cmd.OutOrStdout(), job.Printable(added.File)
			if added.New == 0 {
				fmt.Fprintf(out, "Nothing was added, as %s has it already.\n", kept)
				return nil
			}
			fmt.Fprintf(out, "Added %s to %s.\n", english.Plural(added.New, "token", ""), kept)
			if added.Superseded > 0 {
				fmt.Fprintln(out, "The older token for the same server stays in that file, and is no longer used.")
			}
			return nil
		},
	}
}

func newTokenFTPCommand() *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use:   "ftp",
		Short: "Print the password with which FTP clients use a token",
		Long: `Print the password with which FTP clients log in as the user haul. It has the
token's limits, admits to FTP alone, and does not give the token away.`,
		Example: "  haul token ftp --token-file site.token",
		Args:    operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var literals []string
			if len(files) == 0 {
				literals = []string{os.Getenv("HAUL_TOKEN")}
			}
			tokens, err := auth.LoadTokens(files, literals)
			if err != nil {
				return err
			} else if len(tokens) > 1 {
				return job.Usage(fmt.Sprintf("there are %d tokens", len(tokens)), "name a file that holds only the one you mean")
			}
			fmt.Fprintln(cmd.OutOrStdout(), tokens[0].FTPPassword())
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&files, "token-file", nil, "read the token from `FILE` (also $HAUL_TOKEN)")
	return cmd
}
