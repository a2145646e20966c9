package ftpd

import (
	"net"
	"runtime/debug"

	goftp "goftp.io/server/v2"

	"haul/internal/wire"
)

// serveFTP runs goftp as a control loop and dispatcher, and as nothing more: its
// TLS, storage and data connections are not used. Only this file knows goftp.
func serveFTP(l net.Listener) error {
	stock := goftp.DefaultCommands()
	commands := map[string]goftp.Command{
		"AUTH":              command((*conn).startTLS),
		"FEAT":              command((*conn).features),
		wire.ControlCommand: command((*conn).becomeControl),
		wire.LaneCommand:    command((*conn).becomeLane),
		"USER":              command((*conn).takeUser),
		"PASS":              command((*conn).logIn),
		"PBSZ":              command((*conn).setBufferSize),
		"PROT":              command((*conn).setProtection),
		"OPTS":              command(func(c *conn, _ string) { c.reply("200 Noted") }),
		"SYST":              command(func(c *conn, _ string) { c.reply("215 UNIX Type: L8") }),
		"NOOP":              stock["NOOP"],
		"QUIT":              stock["QUIT"],
	}
	for name := range stock {
		if commands[name] == nil {
			commands[name] = command(func(c *conn, _ string) { c.reply("530 Log in first") })
		}
	}
	server, err := goftp.NewServer(&goftp.Options{
		Commands:       commands,
		WelcomeMessage: wire.Greeting,
		Perm:           goftp.NewSimplePerm("", ""),
		Logger:         &goftp.DiscardLogger{},
	})
	if err != nil {
		return err
	}
	return server.Serve(l)
}

// backReference is how a command gets from goftp's session to the conn.
type backReference struct {
	net.Addr
	conn *conn
}

func (c *conn) RemoteAddr() net.Addr { return backReference{c.socket.RemoteAddr(), c} }

type command func(c *conn, argument string)

func (command) IsExtend() bool     { return false }
func (command) RequireParam() bool { return false }
func (command) RequireAuth() bool  { return false }

func (run command) Execute(session *goftp.Session, argument string) {
	c := session.RemoteAddr().(backReference).conn
	defer func() {
		// goftp would swallow a panic and leave the client waiting.
		if cause := recover(); cause != nil {
			c.door.Logger.Error("a command panicked", "cause", cause, "stack", string(debug.Stack()))
			c.leftFTP = true
		}
	}()
	run(c, argument)
}
