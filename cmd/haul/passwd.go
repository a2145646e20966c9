package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"haul/internal/auth"
	"haul/internal/job"
)

func newPasswdCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "passwd",
		Short: "Hash a password for a server's settings",
		Long: `Read a password, from the terminal or else from standard input, and print the
hash that goes into a user's password key in the server's settings.`,
		Example: `  haul passwd

  # From a script:
  haul passwd < secret.txt`,
		Args: operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			password, err := newPassword(cmd)
			if err == nil {
				password, err = auth.HashPassword(password)
			}
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), password)
			return nil
		},
	}
}

func newPassword(cmd *cobra.Command) (string, error) {
	if !onTerminal() {
		return auth.ReadPasswordFrom(interruptible(cmd.Context(), cmd.InOrStdin()))
	}
	password, err := askPassword("Password: ")
	if err != nil {
		return "", err
	}
	again, err := askPassword("Again: ")
	if err == nil && again != password {
		err = job.Usage("the two passwords differ", "try again")
	}
	return password, err
}

func onTerminal() bool { return term.IsTerminal(int(os.Stdin.Fd())) }

// askPassword turns the echo back on after Ctrl-C. The read cannot be cancelled, and ends with the process.
func askPassword(prompt string) (string, error) { return askPasswordOn(int(os.Stdin.Fd()), prompt) }

func askPasswordOn(terminal int, prompt string) (string, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	interrupted, typed := make(chan os.Signal, 1), make(chan []byte, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(interrupted)
	fmt.Fprint(os.Stderr, prompt)
	defer fmt.Fprintln(os.Stderr)
	go func() {
		password, _ := term.ReadPassword(terminal) // A failure counts as an empty password.
		typed <- password
	}()
	select {
	case sig := <-interrupted:
		_ = term.Restore(terminal, state)
		return "", signalError(sig.(syscall.Signal))
	case password := <-typed:
		if len(password) == 0 {
			return "", job.Usage("the password is empty", "type one")
		}
		return string(password), nil
	}
}
