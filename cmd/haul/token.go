package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/rpc"
	"haul/internal/ui"
	"haul/internal/units"
	"haul/server"
)

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Keep a server's token, or make, list and revoke tokens",
		Long: `"token add" and "token ftp" are for clients, and need only a token. The others take effect at once:

On a site's host, any user of the site runs them with no flags, for their own tokens.
From elsewhere, a user adds --at LOC, and logs in as usual.
An operator runs them where the server runs, with the --config or --token-file that it was started with.`,
		Example: `  ssh dtn.example.org haul token new | haul token add -
  haul token ls --at haul://dtn.example.org
  haul token new --config haul.toml --user ann --path data/run7 --rights read --expires 30d > ann.token`,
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
		target        tokenTarget
		request       derived.Request
		user, expires string
	)
	cmd := &cobra.Command{
		Use:   "new",
		Short: "Make a token, limited by path, rights and time",
		Long: `Print a new token, which is shown only this once. Its id goes to standard error.
One that is made with --at has no more than the login that makes it, and ends with that login.`,
		Example: `  # For yourself, at a site where you have an account:
  ssh dtn.example.org haul token new | haul token add -

  # For a colleague, from the token that you hold:
  haul token new --at haul://dtn.example.org --path home/run7 --rights read --expires 7d > review.token

  # As the operator, for a user of a site, with all that user's rights:
  haul token new --config haul.toml --user ann > ann.token

  # For someone who may only put files into one directory of "haul serve DIR", for a week:
  haul token new --path incoming/bob --rights write --expires 7d > bob.token`,
		Args: operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("expires") {
				life, err := units.ParseDuration(expires)
				if err != nil {
					return config.InFlag("--expires", err)
				}
				request.Life = max(life, time.Nanosecond) // Zero would ask for the longest.
			}
			made, err := makeToken(cmd, &target, user, request)
			if err != nil {
				return err
			}
			until := ""
			if target.asks {
				until = ", which lasts until " + made.Info.Expires.UTC().Format(time.RFC3339)
			}
			fmt.Fprintln(cmd.OutOrStdout(), made.Line)
			fmt.Fprintf(cmd.ErrOrStderr(), "Made token %s%s. Keep it secret, in a file that only its user can read.\n", job.Printable(made.Info.ID), until)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Path, "path", "", "it reaches only the directory `PATH`, as in a location")
	flags.StringVar(&request.Rights, "rights", "read,write,delete", "it has no more than the rights in `LIST`")
	flags.StringVar(&expires, "expires", "", "it lasts for `DURATION`, such as 12h or 30d (default: as long as the site allows; an operator's, until it is revoked)")
	flags.StringVar(&request.Note, "note", "", "remember `TEXT` with it")
	flags.StringVar(&user, "user", "", "with --config, it logs in as the site's user `NAME`")
	target.addFlags(cmd)
	return cmd
}

func makeToken(cmd *cobra.Command, target *tokenTarget, user string, request derived.Request) (made derived.Made, err error) {
	if target.asks {
		err = target.ask(cmd, func(conn *rpc.Conn) (err error) {
			made, err = derived.New(cmd.Context(), conn, request)
			return err
		})
		return made, err
	}
	token := server.Token{User: user, Path: request.Path, Rights: request.Rights, Note: request.Note}
	if request.Life > 0 {
		token.Expires = time.Now().Add(request.Life + time.Second - 1).Truncate(time.Second)
	}
	line, token, err := server.NewToken(target.operator, token)
	return derived.Made{Line: line, Info: derived.Info(token)}, err
}

func newTokenListCommand() *cobra.Command {
	var (
		target tokenTarget
		user   string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the tokens that were made, without their secrets",
		Long:  "A user sees their own tokens, and the operator all. A limited token sees only itself and those that were made from it.",
		Example: `  haul token ls --at haul://dtn.example.org
  haul token ls --config haul.toml --user ann`,
		Args: operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			tokens, err := listTokens(cmd, &target)
			if cmd.Flags().Changed("user") {
				tokens = slices.DeleteFunc(tokens, func(token server.Token) bool { return token.User != user })
			}
			if err == nil || len(tokens) > 0 {
				ui.PrintTokens(cmd.OutOrStdout(), tokens, asJSON)
			}
			return err
		},
	}
	target.addFlags(cmd)
	cmd.Flags().StringVar(&user, "user", "", "with --config, list only those of the site's user `NAME`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON object a line")
	return cmd
}

func listTokens(cmd *cobra.Command, target *tokenTarget) (tokens []server.Token, err error) {
	if !target.asks {
		return server.ListTokens(target.operator)
	}
	err = target.ask(cmd, func(conn *rpc.Conn) error {
		infos, err := derived.List(cmd.Context(), conn)
		for _, info := range infos {
			tokens = append(tokens, server.Token(info))
		}
		return err
	})
	return tokens, err
}

func newTokenRevokeCommand() *cobra.Command {
	var (
		target tokenTarget
		user   string
	)
	cmd := &cobra.Command{
		Use:   "revoke {ID | --user NAME}",
		Short: "Revoke a token, and end its sessions",
		Long:  "The tokens and the credentials of jobs that were made from a token end with it.",
		Example: `  haul token revoke --at haul://dtn.example.org 3f9a0c51d27e
  haul token revoke --config haul.toml --user ann`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("user") {
				return operands(0, 0, "no ID beside --user")(cmd, args)
			}
			return operands(1, 1, "one operand, ID")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case target.asks:
				return target.ask(cmd, func(conn *rpc.Conn) error { return derived.Revoke(cmd.Context(), conn, args[0]) })
			case len(args) > 0:
				return server.RevokeToken(target.operator, args[0])
			}
			revoked, err := server.RevokeUserTokens(target.operator, user)
			if err == nil || len(revoked) > 0 {
				fmt.Fprintf(cmd.OutOrStdout(), "Revoked %s of %s.\n", english.Plural(len(revoked), "token", ""), job.Printable(user))
			}
			return err
		},
	}
	target.addFlags(cmd)
	cmd.Flags().StringVar(&user, "user", "", "with --config, revoke all tokens of the site's user `NAME`, and the credentials of their jobs")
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
