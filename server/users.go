package server

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/door"
)

// lookupLimit ends a lookup that the system's directory does not answer.
const lookupLimit = 10 * time.Second

// node names this server among those that share its state directory.
func (o *Options) node() string { return auth.Node(config.Absolute(o.Config)) }

// reportProblems logs each entry that the site has disabled, unless it is among the known ones.
func (s *Server) reportProblems(site *config.Site, known []config.Problem) {
	for _, problem := range site.Problems {
		same := func(p config.Problem) bool { return *p.Err == *problem.Err }
		if !slices.ContainsFunc(known, same) {
			s.log.Error("an entry of the settings is disabled", "cause", problem.Err)
		}
	}
}

// bindTokens retires the tokens of users who have been removed. For the older tokens, whose records name no account, it
// notes the holders in the settings. A user who is only disabled keeps their tokens, since their account may be missing
// for a moment.
func (s *Server) bindTokens(settings *config.Settings) {
	if s.options.Config == "" {
		return
	}
	if s.userTracker == nil {
		s.userTracker = auth.NewUserTracker(settings.StateDir, s.options.node())
	}
	users := make(map[string]auth.Holder)
	for _, some := range []map[string]*config.User{settings.Users, settings.Disabled} {
		for name, u := range some {
			users[name] = u.Holder()
		}
	}
	retired, holders, err := s.userTracker.Update(users)
	settings.OlderTokens = holders
	for _, record := range retired {
		s.log.Warn("retired the token of a removed user", "user", record.User, "token_id", record.ID(), "kept_in", filepath.Join(settings.StateDir, auth.RetiredDir))
	}
	if err != nil {
		s.log.Error("the tokens could not all be checked against the users", "cause", err)
	}
}

// recheck answers the door's question whether some users' accounts have changed.
// It never reads the file of settings, which its operator may be editing.
func (s *Server) recheck(ctx context.Context, users []string) {
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	for answered := false; !answered; {
		old := s.site.Load()
		fresh, err := old.Recheck(ctx, users)
		if err != nil {
			s.log.Error("accounts count as they were last known", "cause", err)
		}
		answered = s.answerRecheck(old, fresh)
	}
}

// answerRecheck sends the door the fresh site, which is nil if nothing has changed. If a reload has replaced the old site
// meanwhile, it does nothing and returns false.
func (s *Server) answerRecheck(old, fresh *config.Site) bool {
	answer := &door.Instruction{Rechecked: true}
	if fresh != nil {
		s.reloading.Lock()
		defer s.reloading.Unlock()
		if s.site.Load() != old {
			return false
		}
		s.log.Info("following a change to the system's accounts")
		s.reportProblems(fresh, old.Problems)
		s.bindTokens(fresh.Settings)
		s.site.Store(fresh)
		answer.Settings = fresh.Settings
	}
	_ = s.door.Send(answer) // It fails only if the door has ended.
	return true
}
