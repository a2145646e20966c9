package session

import "haul/internal/wire"

// Lanes counts the open lanes of one session and of all, and the sessions.
func (r *Registry) Lanes(id wire.SessionID) (own, all, sessions int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, meeting := range r.sessions {
		if meeting.session == nil {
			continue
		}
		open := meeting.session.lanes.size()
		all, sessions = all+open, sessions+1
		if other == id {
			own = open
		}
	}
	return own, all, sessions
}

func (l *laneSet) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.open)
}
