package server

import (
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/door"
)

// openTokenSocket adds the socket for the host's accounts to the files that the door gets. The door
// answers on it, so that the parent reads nothing from users. A server runs without one that it cannot have.
func (s *Server) openTokenSocket(settings *config.Settings, files handover) {
	path := settings.Tokens.Socket
	if path == "" {
		return
	}
	listener, err := derived.Listen(path)
	if err != nil {
		s.log.Warn("accounts cannot get tokens from this server; give it a tokens.socket of its own", "cause", err)
		return
	}
	files[door.LocalListener], s.tokenSocket = listener, path
}

// removeTokenSocket is called when the door has ended. It leaves the socket of another server that has started meanwhile.
func (s *Server) removeTokenSocket() {
	if s.tokenSocket != "" {
		_ = derived.RemoveIfDead(s.tokenSocket) // The next server replaces what stays.
	}
}

// revokeForDoor revokes a token that the operator has made, and whose user has asked the door to.
func (s *Server) revokeForDoor(name string) {
	store, err := auth.OpenTokenStore(s.site.Load().StateDir)
	if err == nil {
		err = store.Revoke(name)
		store.Dir.Close()
	}
	if err != nil {
		s.log.Error("a user's token could not be revoked", "cause", err)
	}
}
