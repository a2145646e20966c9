package ftpd

import (
	"crypto/rand"
	"crypto/tls"
)

// serverTLS runs the server's half of the handshake on a control connection. It also returns
// the configuration for that connection's data connections.
//
// Each control connection seals its session tickets with a key of its own, so a data connection
// that resumes a session at all comes from the client that holds this control connection.
func (c *conn) serverTLS() (secure *tls.Conn, data *tls.Config, err error) {
	var control *tls.Config
	secure = tls.Server(c.raw(), &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		shared, err := configFor(c.door.TLS, hello)
		if err != nil {
			return nil, err
		}
		var key [32]byte
		_, _ = rand.Read(key[:]) // It never fails.
		control = shared.Clone()
		control.SetSessionTicketKeys([][32]byte{key})
		return control, nil
	}})
	if err := secure.Handshake(); err != nil {
		return nil, nil, err
	}
	data = control.Clone()
	data.GetConfigForClient = nil
	data.WrapSession = func(state tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
		if !state.DidResume {
			// Anyone can complete a full handshake on a data port, and would get in with its ticket at a second try.
			return []byte("no ticket"), nil
		}
		return control.EncryptTicket(state, session)
	}
	return secure, data, nil
}

// configFor returns the configuration that crypto/tls would choose for a client.
func configFor(config *tls.Config, hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if config.GetConfigForClient == nil {
		return config, nil
	}
	chosen, err := config.GetConfigForClient(hello)
	if chosen == nil {
		return config, err
	}
	return chosen, err
}
