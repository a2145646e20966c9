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

const (
	// lookupLimit ends a lookup that the system's directory does not answer.
	lookupLimit = 10 * time.Second
	// tendEvery is how often a site that admits groups looks them up again, and forgets idle members.
	tendEvery = 30 * time.Second
	// leastMemory is how long an idle member is known at least. It is far longer than the pause between two lookups of a
	// member who has a session.
	leastMemory = time.Minute
)

// node names this server among those that share its state directory.
func (o *Options) node() string { return auth.Node(config.Absolute(o.Config)) }

// reportProblems logs each problem, unless it is among the known ones.
func (s *Server) reportProblems(problems, known []config.Problem) {
	for _, problem := range problems {
		same := func(p config.Problem) bool { return *p.Err == *problem.Err }
		if !slices.ContainsFunc(known, same) {
			s.log.Error("an entry of the settings is disabled", "cause", problem.Err)
		}
	}
}

// bindTokens retires the tokens of users who have been removed. It returns the holders of the older tokens, whose records
// name no account. A user who is only disabled keeps their tokens, since their account may be missing for a moment.
// For the same reason, so does one who has left a group.
func (s *Server) bindTokens(site *config.Site) map[string]auth.Holder {
	if s.options.Config == "" {
		return nil
	}
	if s.userTracker == nil {
		s.userTracker = auth.NewUserTracker(site.StateDir, s.options.node())
	}
	users := make(map[string]auth.Holder)
	for name, u := range site.TableUsers() {
		users[name] = u.Holder()
	}
	s.userTracker.Members = nil
	if site.HasGroups {
		s.userTracker.Members = func(names []string) map[string]auth.Holder {
			ctx, cancel := context.WithTimeout(context.Background(), lookupLimit)
			defer cancel()
			return site.AdmittedMembers(ctx, names)
		}
	}
	retired, holders, err := s.userTracker.Update(users)
	for _, record := range retired {
		s.log.Warn("retired the token of a removed user", "user", record.User, "token_id", record.ID(), "kept_in", filepath.Join(site.StateDir, auth.RetiredDir))
	}
	if err != nil {
		s.log.Error("the tokens could not all be checked against the users", "cause", err)
	}
	return holders
}

// lookUp asks the system about some users, and tells the door what has changed. If the door has asked, it also gets the
// result. It never reads the file of settings, which its operator may be editing.
func (s *Server) lookUp(ctx context.Context, question config.Question, doorAsked bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	for done := false; !done; {
		site := s.site.Load()
		found, err := site.LookUp(ctx, question)
		if err != nil {
			s.log.Error("accounts count as they were last known", "cause", err)
		}
		var result *door.LookupResult
		if doorAsked {
			result = &door.LookupResult{Answered: found.Answered, UserOf: found.UserOf}
		}
		done = s.changeUsers(site, result, func() config.Changes { return site.Adopt(found) })
	}
}

// changeUsers calls change, and sends the door what that returns. If a reload has replaced the site meanwhile, it does
// nothing and returns false.
func (s *Server) changeUsers(site *config.Site, result *door.LookupResult, change func() config.Changes) bool {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	if s.site.Load() != site {
		return false
	}
	changes := change()
	update := &door.UserUpdate{Users: changes.Users, Result: result}
	if changes.Known {
		s.log.Info("following a change to the system's accounts")
	}
	s.reportProblems(changes.Problems, nil)
	if changes.Holders {
		update.OlderTokens = s.bindTokens(site)
	}
	if result != nil || len(update.Users) > 0 {
		_ = s.door.Send(&door.Instruction{Users: update}) // It fails only if the door has ended.
	}
	return true
}

// tendGroups does for a site that admits groups what no login should wait for, until the door has ended. It looks up the
// groups themselves and the members whose workers are kept warm, and forgets the members who are idle.
func (s *Server) tendGroups(ctx context.Context) {
	var reported []config.Problem
	for {
		var due <-chan time.Time
		if site := s.site.Load(); site.HasGroups {
			limited, cancel := context.WithTimeout(ctx, tendEvery)
			problems, err := site.RefreshGroups(limited)
			cancel()
			if err == nil {
				s.reportProblems(problems, slices.Concat(reported, site.Problems))
				reported = problems
			} else if ctx.Err() == nil {
				s.log.Error("groups count as they were last known", "cause", err)
			}
			if len(site.Workers.Warm) > 0 && ctx.Err() == nil {
				s.lookUp(ctx, config.Question{Users: site.Workers.Warm}, false)
			}
			idleSince := time.Now().Add(-max(site.Workers.KeepWarm, leastMemory))
			s.changeUsers(site, nil, func() config.Changes { return site.Forget(idleSince) })
			due = time.After(tendEvery)
		}
		select {
		case <-due:
		case <-s.reloaded:
		case <-s.doorEnded:
			return
		}
	}
}
