// Package server serves a directory, or a site's exports, to haul's clients and to
// those of FTP, FTPS and GridFTP. Call RunChild first in main, then Listen and Serve.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"haul/internal/async"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/door"
	"haul/internal/job"
	"haul/prefork"
)

// Server is the parent of a front door, which faces the network, and of the workers that the door asks for. It opens the
// files that they may not open, and reads nothing from the network.
type Server struct {
	options      Options
	log          *slog.Logger
	site         atomic.Pointer[config.Site]
	tokenCreated bool
	address      net.Addr
	// status and operator are nil if there is no place for them.
	status, operator *localSocket
	// tokenSocket is the path of the socket for the host's accounts, if this server has made one.
	tokenSocket string

	door *prefork.Conn[door.Instruction, door.Request]
	// applied gets the door's answer to each Settings, and doorEnded is closed when doorErr is set.
	applied   chan door.Answer
	doorEnded chan struct{}
	doorErr   error
	// reloading orders changes to site, and guards userTracker.
	reloading   sync.Mutex
	userTracker *auth.UserTracker
	// reloaded wakes tendGroups. lookups is the context of all that asks the system's directory.
	reloaded   async.Signal
	lookups    context.Context
	endLookups context.CancelFunc
	// children owns the door and the workers, and kill ends those that are processes.
	children sync.WaitGroup
	kill     context.CancelFunc
}

// Check reads a site's file of settings as Listen would, and changes nothing. It fails for any
// mistake in the file, also one for which a server would only disable one user or export.
func Check(configFile string) error {
	_, err := Inspect(configFile)
	return err
}

// Inspect is Check that also says why each further entry would be disabled, such as
// a user whose account has gone or is locked, or an export whose directory is missing.
func Inspect(configFile string) (disabled []error, err error) {
	site, err := config.LoadSite(configFile, os.Geteuid() == 0)
	if err != nil {
		return nil, err
	}
	for _, problem := range site.Problems {
		if problem.Mistake && err == nil {
			err = problem.Err
		} else {
			disabled = append(disabled, problem.Err)
		}
	}
	return disabled, err
}

// Listen checks the options, loads or creates the key, and returns once clients can
// log in. The caller must call Serve, which releases everything.
func Listen(o Options) (*Server, error) {
	o.Log = cmp.Or(o.Log, io.Discard)
	s := &Server{options: o, applied: make(chan door.Answer, 1), doorEnded: make(chan struct{}), reloaded: async.NewSignal()}
	site, err := s.load(config.LoadSiteLazily)
	if err != nil {
		return nil, err
	}
	settings := site.Settings
	s.log = door.NewLogger(o.Log, settings.JSONLog)
	files := make(handover)
	defer files.close()
	if err := s.open(settings, files); err != nil {
		return nil, err
	}
	if err = s.startDoor(settings.Account); err == nil {
		if err = s.apply(site, files); err != nil {
			s.stop()
		}
	}
	if err != nil {
		return nil, err
	}
	s.children.Go(func() { s.tendGroups(s.lookups) })
	s.status, err = listenIn(settings.StateDir)
	if err != nil {
		s.log.Warn("`haul status` will not find this server", "cause", err)
	} else if s.operator, err = listenForOperator(settings.StateDir); err != nil {
		s.log.Warn("the operator's commands will not find this server", "cause", err)
	}
	return s, nil
}

func (s *Server) load(loadSite func(file string, root bool) (*config.Site, error)) (site *config.Site, err error) {
	o := &s.options
	var identity *auth.Identity
	if o.Config == "" {
		site = new(config.Site)
		site.Settings, err = o.settings()
		if err == nil {
			o.TokenFile, err = o.tokenFile()
		}
		if err == nil {
			identity, s.tokenCreated, err = auth.LoadIdentity(o.TokenFile)
		}
	} else {
		root := os.Geteuid() == 0
		if root && !forking {
			return nil, errNeedsChildren
		}
		site, err = loadSite(o.Config, root)
		if err == nil {
			identity, err = auth.LoadKey(config.KeyFile(site.StateDir))
		}
	}
	if err != nil {
		return nil, err
	}
	site.Identity = *identity
	return site, nil
}

// handover holds the files that the door gets with its settings.
type handover map[door.File]interface {
	syscall.Conn
	io.Closer
}

func (h handover) close() {
	for _, file := range h {
		file.Close()
	}
}

func (s *Server) open(settings *config.Settings, files handover) error {
	for purpose, address := range map[door.File]string{door.Listener: settings.Listen, door.MetricsListener: settings.Metrics} {
		if address == "" {
			continue
		}
		l, err := net.Listen("tcp", address)
		if err != nil {
			return &job.Error{
				Code: job.ErrFailed, Path: address, Cause: fmt.Sprintf("cannot listen there: %v", errors.Unwrap(err)),
				Remedy: "choose another address or port with --listen or --metrics, or in the settings",
			}
		}
		files[purpose] = l.(*net.TCPListener)
		if purpose == door.Listener {
			s.address = l.Addr()
		} else {
			s.log.Info("serving metrics", "address", l.Addr().String())
		}
	}
	// A server of one directory can do without, if its token lies where it cannot write.
	if store, err := auth.OpenTokenStore(settings.StateDir); err == nil {
		files[door.TokenStore] = store.Dir
	} else if s.options.Config != "" {
		return err
	}
	s.openDoorDirs(settings, files)
	s.openTokenSocket(settings, files)
	return nil
}

// apply sends settings to the door, and returns once the door has applied them.
func (s *Server) apply(site *config.Site, files handover) error {
	settings := site.Settings
	if settings.AuditFile != "" {
		audit, err := openAuditFile(settings.AuditFile)
		if err != nil {
			return err
		}
		files[door.AuditLog] = audit
	}
	if len(settings.Chain) == 0 {
		settings.Identity.Hosts = hostsOf(settings, s.address)
		publishCertificate(settings)
	}
	settings.Secrets = s.options.secretsAfter(s.site.Load(), settings)
	s.reportProblems(site.Problems, nil)
	settings.OlderTokens = s.bindTokens(site)
	settings.RemovedUsers = s.userTracker.Removed()
	instruction := &door.Instruction{Settings: site.Succeed(s.site.Load())}
	var handed []syscall.Conn
	for _, purpose := range slices.Sorted(maps.Keys(files)) {
		instruction.Files, handed = append(instruction.Files, purpose), append(handed, files[purpose])
	}
	old := s.site.Swap(site)
	_ = s.door.Send(instruction, handed...) // It fails only if the door has ended.
	select {
	case answer := <-s.applied:
		if answer.Failure != "" {
			s.site.Store(old)
			return errors.New(answer.Failure)
		}
		if answer.KeepsWithdrawn {
			return nil
		}
		if err := s.userTracker.ForgetRemoved(); err != nil {
			s.log.Error("the removed users' tokens will be revoked again at the next start", "cause", err)
		}
		return nil
	case <-s.doorEnded:
		return s.doorFailure()
	}
}

// publishCertificate writes the server's own certificate where its operator can fetch it for clients without a token. The
// server works without that, so a failure is ignored.
func publishCertificate(settings *config.Settings) {
	_ = os.WriteFile(certificateFile(settings.StateDir), settings.Identity.CertificatePEM(), 0o644)
}

// Addr is where the server listens.
func (s *Server) Addr() net.Addr { return s.address }

// TokenFile is the file that the clients of one directory need a copy of.
func (s *Server) TokenFile() string { return s.options.TokenFile }

// TokenCreated reports whether Listen made the token.
func (s *Server) TokenCreated() bool { return s.tokenCreated }

// Reload reads the settings and certificates again, and reopens the audit log.
// Jobs go on, unless they have lost their user or a right that they use. A wrong user or export is
// logged and disabled. If anything else is wrong, it logs and returns that, and the old settings stay.
func (s *Server) Reload() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	old, files := s.site.Load(), make(handover)
	defer files.close()
	fresh := &Server{options: s.options}
	settings, err := fresh.load(config.LoadSite)
	if err == nil && restartOnly(settings) != restartOnly(old) {
		s.log.Warn("listen, metrics, account, state_dir, tokens.socket and log.format change only at a restart")
		settings.Tokens.Socket = old.Tokens.Socket
		settings.Listen, settings.Metrics, settings.Account, settings.JSONLog = old.Listen, old.Metrics, old.Account, old.JSONLog
		if settings.StateDir != old.StateDir {
			settings.StateDir, settings.Identity = old.StateDir, old.Identity
		}
	}
	if err == nil {
		err = s.apply(settings, files)
	}
	if err != nil {
		s.log.Error("the settings were not reloaded, and the old ones stay", "cause", err)
	} else {
		s.log.Info("reloaded the settings")
		s.reloaded.Raise()
	}
	return err
}

// restartOnly sums up the settings that a reload cannot change.
func restartOnly(s *config.Site) string {
	return fmt.Sprintln(s.Listen, s.Metrics, s.Account, s.StateDir, s.JSONLog, s.Tokens.Socket)
}

// Drain refuses new logins, and makes Serve return when the running jobs are done or the time for that is up.
func (s *Server) Drain() {
	s.log.Info("draining")
	_ = s.door.Send(&door.Instruction{Drain: true}) // It fails only if the door has ended.
}

// Serve runs until it has drained, or ctx ends. It then tells clients so, publishes the
// files that are complete, keeps for a rerun those that are well begun, and returns nil.
func (s *Server) Serve(ctx context.Context) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	if s.status != nil {
		answering.Go(func() { s.status.serve(s.askStatus) })
		defer s.status.close()
	}
	if s.operator != nil {
		answering.Go(func() { s.operator.serve(s.admitOperator) })
		defer s.operator.close()
	}
	select {
	case <-ctx.Done():
	case <-s.doorEnded:
	}
	s.stop()
	s.removeTokenSocket()
	if s.doorErr != nil {
		return s.doorFailure()
	}
	return nil
}

func (s *Server) doorFailure() error {
	return &job.Error{Code: job.ErrFailed, Cause: fmt.Sprint("the server's front door has ended: ", s.doorErr), Remedy: "see the log, and start the server again"}
}
