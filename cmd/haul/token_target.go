package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"haul/internal/auth"
	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/rpc"
	"haul/internal/run"
	"haul/server"
)

// tokenTarget is the server whose tokens a command concerns. Its operator works on its state directory, and a user asks it.
type tokenTarget struct {
	// client has the login for --at, and --token-file in either meaning.
	client     clientFlags
	at, socket string
	operator   server.Options
	// asks says that the caller is a user.
	asks bool
}

func (t *tokenTarget) addFlags(cmd *cobra.Command) {
	flags, login := cmd.Flags(), &t.client.caller
	flags.SortFlags = false
	flags.StringVar(&t.operator.Config, "config", "", "as the operator of the server whose settings are in `FILE`")
	flags.StringVar(&t.at, "at", "", "as a user of the server at `LOC`, such as haul://far.example.org")
	flags.StringVar(&t.socket, "socket", "", "as this account, at the site's socket `PATH` (also $"+derived.SocketVariable+"; default "+derived.StandardSocket+")")
	flags.StringArrayVar(&login.TokenFiles, "token-file", nil, "with --at, log in with the token in `FILE`; otherwise, the server of one directory keeps its own there")
	flags.StringVar(&login.PasswordFile, "password-file", "", "with --at, read the user's password from `FILE` (also $HAUL_PASSWORD)")
	flags.StringVar(&login.CertFile, "cert", "", "with --at, log in with the client certificate in `FILE`")
	flags.StringVar(&login.KeyFile, "key", "", "read that certificate's key from `FILE` (default: the same file)")
	flags.StringVar(&login.CAFile, "ca-file", "", "with --at and no token, trust the certificates in `FILE` instead of the system's")
	cmd.MarkFlagsMutuallyExclusive("config", "at", "socket")
	cmd.MarkFlagsMutuallyExclusive("config", "token-file", "socket")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return t.choose(cmd) }
}

// choose finds out from the flags which server is meant, and in which role.
func (t *tokenTarget) choose(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	for _, flag := range []string{"password-file", "cert", "key", "ca-file"} {
		if given(flag) && !given("at") {
			return job.Usage("--"+flag+" does nothing without --at", "add --at LOC, or leave it out")
		}
	}
	t.asks = given("at") || given("socket")
	switch {
	case t.asks && given("user"):
		return job.Usage("--user is for the server's operator", "give --config FILE instead, or leave --user out")
	case t.asks && t.at+t.socket == "":
		return job.Usage("--at or --socket is empty", "give it a value, or leave it out")
	case given("at"):
		return t.parseAt(cmd)
	case given("token-file"):
		files := t.client.caller.TokenFiles
		t.operator.TokenFile = files[len(files)-1]
	case !given("socket") && !given("config") && !given("user"):
		t.asks = prefersSite(cmd)
	}
	t.client.job.Sources = append(t.client.job.Sources, run.Location{Path: t.socket})
	return nil
}

func (t *tokenTarget) parseAt(cmd *cobra.Command) error {
	if err := t.client.parse(cmd, []string{t.at}); err != nil {
		return err
	}
	if t.client.job.Sources[0].IsLocal() {
		return job.Usage(fmt.Sprintf("--at %q is no server", t.at), "write it as haul://host[:port]")
	}
	return nil
}

// prefersSite reports whether a command without flags is meant for a site's server on this host. It is not if the account has
// a server of its own, or is root, who is no site's user. The socket's directory counts, so that a site that is down is reported.
func prefersSite(cmd *cobra.Command) bool {
	socket := derived.DefaultSocket()
	if socket == derived.NoSocket || os.Geteuid() == 0 {
		return false
	}
	if _, err := os.Stat(filepath.Dir(socket)); err != nil && socket == derived.StandardSocket {
		return false
	}
	if auth.HasOwnServer() {
		fmt.Fprintf(cmd.ErrOrStderr(), "This is about this account's own `haul serve DIR`. For the site's server, add --socket %s\n", job.Printable(socket))
		return false
	}
	return true
}

// ask makes requests of the server, as a user.
func (t *tokenTarget) ask(cmd *cobra.Command, request func(*rpc.Conn) error) error {
	conn, err := runner.ManageTokens(cmd.Context(), t.client.job, t.client.job.Sources[0], t.client.caller)
	if err != nil {
		return explain(cmd.Context(), err)
	}
	defer conn.Close()
	return explain(cmd.Context(), request(conn))
}
