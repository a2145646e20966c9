package ftpd

import (
	"errors"
	"strings"

	"haul/internal/job"
	"haul/internal/transport/tcp"
)

func (c *conn) takeUser(name string) {
	if c.secure == nil && !c.door.AllowClear() {
		c.reply("530 Logins in the clear are refused; use AUTH TLS (explicit FTPS), or have the server started with --allow-clear-ftp")
		return
	}
	if c.user == "" {
		c.timeUp.Reset(typingLimit)
	}
	c.user = name
	c.reply("331 Send the password")
}

func (c *conn) logIn(password string) {
	if c.user == "" {
		c.reply("503 Send USER first")
		return
	}
	err := c.door.Handler.FTP(c.serverCtx, c.client(), Login{c.user, password, c.protected}, func() {
		tcp.KeepUrgentInline(c.socket) // Clients send ABOR as urgent data.
		c.reply("230 Logged in")
	})
	if errors.Is(err, job.ErrRefused) {
		c.reply("530 " + job.AsError(err).Error())
		return
	} else if err != nil {
		c.reply("421 " + job.AsError(err).Error())
	}
	c.leftFTP = true
	c.linger()
}

func (c *conn) setBufferSize(string) {
	if c.secure == nil {
		c.reply("503 Use AUTH TLS first")
	} else {
		c.reply("200 PBSZ=0")
	}
}

func (c *conn) setProtection(level string) {
	level = strings.ToUpper(level)
	switch {
	case c.secure == nil:
		c.reply("503 Use AUTH TLS first")
	case level != "P" && level != "C":
		c.reply("536 Only P and C are supported")
	default:
		c.protected = level == "P"
		c.reply("200 Noted")
	}
}
