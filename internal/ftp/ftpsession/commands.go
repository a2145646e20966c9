package ftpsession

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"haul/internal/ftp/ftpwire"
)

type handler func(c *conversation, ctx context.Context, arg string) *reply

// command has one handler. While a slow one runs, ABOR and STAT are heard.
type command struct {
	quick, slow handler
	usesData    bool
}

func fixed(code int, text string) command {
	return command{quick: func(*conversation, context.Context, string) *reply { return &reply{code, text} }}
}

func transfer(h handler) command { return command{slow: h, usesData: true} }

var (
	commands map[string]command

	loggedIn  = fixed(503, "Already logged in; connect again to log in otherwise")
	needless  = fixed(200, "OK")
	autotuned = fixed(200, "OK; the kernel tunes the buffers")
)

// The table is filled here because HELP reads it.
func init() {
	commands = map[string]command{
		"AUTH": loggedIn, "USER": loggedIn, "PASS": loggedIn, "REIN": loggedIn,
		"NOOP": needless, "CLNT": needless, "SBUF": autotuned,
		"QUIT": fixed(221, "Goodbye"),
		"SYST": fixed(215, "UNIX Type: L8"),
		"CCC":  fixed(534, "The control connection stays inside TLS"),
		"DCSC": fixed(504, noGSI),

		"FEAT": {quick: (*conversation).feat},
		"HELP": {quick: (*conversation).help},
		"STAT": {quick: (*conversation).stat},
		"OPTS": {quick: (*conversation).opts},
		"SITE": {quick: (*conversation).site},
		"TYPE": {quick: (*conversation).setType},
		"STRU": {quick: (*conversation).stru},
		"MODE": {quick: (*conversation).mode},
		"PBSZ": {quick: (*conversation).pbsz},
		"PROT": {quick: (*conversation).prot},
		"DCAU": {quick: (*conversation).dcau},
		"REST": {quick: (*conversation).rest},
		"ALLO": {quick: (*conversation).allo},
		"ABOR": {quick: (*conversation).abor},

		"PASV": {quick: (*conversation).pasv},
		"EPSV": {quick: (*conversation).epsv},
		"SPAS": {quick: (*conversation).spas},
		"PORT": {quick: (*conversation).port},
		"EPRT": {quick: (*conversation).eprt},
		"SPOR": {quick: (*conversation).spor},

		"PWD":  {quick: (*conversation).pwd},
		"CWD":  {quick: (*conversation).cwd},
		"CDUP": {quick: (*conversation).cdup},
		"SIZE": {quick: (*conversation).size},
		"MDTM": {quick: (*conversation).mdtm},
		"MLST": {quick: (*conversation).mlst},
		"MKD":  {quick: (*conversation).mkd},
		"RMD":  {quick: (*conversation).rmd},
		"DELE": {quick: (*conversation).dele},
		"RNFR": {quick: (*conversation).rnfr},
		"RNTO": {quick: (*conversation).rnto},
		"MFMT": {quick: (*conversation).mfmt},
		"CKSM": {slow: (*conversation).cksm},

		"RETR": transfer((*conversation).retr),
		"ERET": transfer((*conversation).eret),
		"STOR": transfer((*conversation).stor),
		"APPE": transfer((*conversation).appe),
		"ESTO": transfer((*conversation).esto),
		"LIST": transfer((*conversation).list),
		"NLST": transfer((*conversation).nlst),
		"MLSD": transfer((*conversation).mlsd),
	}
	for _, verb := range []string{"PWD", "CWD", "MKD", "RMD"} {
		commands["X"+verb] = commands[verb]
	}
}

const noGSI = "GSI is not supported; use ftp:// with a password"

// Features are the lines of the reply to FEAT, without their leading space.
func Features() []string { return features(ftpwire.FactNames()) }

func features(chosenFacts []string) []string {
	mlst := "MLST "
	for _, fact := range ftpwire.FactNames() {
		if mlst += fact; slices.Contains(chosenFacts, fact) {
			mlst += "*"
		}
		mlst += ";"
	}
	return []string{
		"CKSM MD5:10;ADLER32:10;SHA1:10;SHA256:11;SHA512:12;", "EPRT", "EPSV", "ERET", "ESTO", "MDTM", "MFMT",
		mlst, "PARALLEL", "REST STREAM", "SBUF", "SIZE", "SPAS", "SPOR", "TVFS", "UTF8",
	}
}

func (c *conversation) feat(context.Context, string) *reply {
	lines := []string{"Features"}
	if c.Secure != nil {
		lines = append(lines, "AUTH TLS", "PBSZ", "PROT")
	}
	return multiline(211, append(append(lines, features(c.facts)...), "End")...)
}

func (c *conversation) help(context.Context, string) *reply {
	lines := []string{"The commands are"}
	for verbs := range slices.Chunk(slices.Sorted(maps.Keys(commands)), 12) {
		lines = append(lines, strings.Join(verbs, " "))
	}
	return multiline(214, append(lines, "End")...)
}

func (c *conversation) stat(_ context.Context, arg string) *reply {
	if arg != "" {
		return &reply{504, "STAT takes no path; use MLST or MLSD"}
	}
	return &reply{211, "Logged in, and no transfer is under way"}
}

// keyword parts an argument's first word, in upper case, from the rest.
func keyword(arg string) (word, rest string) {
	word, rest, _ = strings.Cut(strings.TrimLeft(arg, " "), " ")
	return strings.ToUpper(word), rest
}

func (c *conversation) opts(_ context.Context, arg string) *reply {
	switch topic, options := keyword(arg); topic {
	case "UTF8", "UTF-8":
		return &reply{200, "Names are passed as they are"}
	case "MLST":
		asked := strings.Split(strings.ToLower(options), ";")
		c.facts = slices.DeleteFunc(ftpwire.FactNames(), func(fact string) bool { return !slices.Contains(asked, strings.ToLower(fact)) })
		return &reply{200, "MLST OPTS " + strings.Join(append(slices.Clone(c.facts), ""), ";")}
	case "RETR":
		for option := range strings.SplitSeq(options, ";") {
			if name, value, _ := strings.Cut(strings.TrimSpace(option), "="); strings.EqualFold(name, "Parallelism") {
				first, _, _ := strings.Cut(value, ",")
				n, err := strconv.Atoi(first)
				if err != nil || n < 1 {
					return &reply{501, "Give the parallelism as N,N,N with N from 1 up"}
				}
				c.parallelism = n
			}
		}
		return &reply{200, "OK"}
	}
	return &reply{501, "There are options for UTF8, MLST and RETR only"}
}

func (c *conversation) site(ctx context.Context, arg string) *reply {
	switch verb, rest := keyword(arg); verb {
	case "CHMOD":
		return c.chmod(ctx, rest)
	case "UTIME":
		answer := c.mfmt(ctx, rest)
		if answer.code == 213 {
			answer.code = 250
		}
		return answer
	case "CLIENTINFO":
		return &reply{250, "OK"}
	case "RETRBUFSIZE", "STORBUFSIZE", "RBUFSZ", "RBUFSIZ", "SBUFSZ", "SBUFSIZ", "BUFSIZE":
		return autotuned.quick(c, ctx, rest)
	case "HELP":
		return multiline(214, "The SITE commands are", "CHMOD CLIENTINFO HELP RETRBUFSIZE STORBUFSIZE UTIME", "End")
	}
	return &reply{500, "Unknown SITE command; try SITE HELP"}
}

func (c *conversation) setType(_ context.Context, arg string) *reply {
	switch strings.ToUpper(strings.TrimSpace(arg)) {
	case "I", "L 8":
		c.ascii = false
	case "A", "A N":
		c.ascii = true
	default:
		return &reply{504, "Use TYPE I or TYPE A"}
	}
	return &reply{200, "OK"}
}

func (c *conversation) stru(_ context.Context, arg string) *reply {
	if word, _ := keyword(arg); word != "F" {
		return &reply{504, "Use STRU F"}
	}
	return &reply{200, "OK"}
}

func (c *conversation) mode(_ context.Context, arg string) *reply {
	word, _ := keyword(arg)
	if word != "S" && word != "E" {
		return &reply{504, "Use MODE S or MODE E"}
	}
	if c.blockMode != (word == "E") {
		if c.data.early != nil { // a stream's client could take one of its connections, and get nothing
			c.data.close()
		}
		c.data.closeLinks()
		c.blockMode = !c.blockMode
	}
	return &reply{200, "OK"}
}

func (c *conversation) pbsz(context.Context, string) *reply {
	if c.Secure == nil {
		return &reply{503, "Use AUTH TLS before logging in"}
	}
	return &reply{200, "PBSZ=0"}
}

func (c *conversation) prot(_ context.Context, arg string) *reply {
	level, _ := keyword(arg)
	switch {
	case level != "P" && level != "C":
		return &reply{536, "Use PROT P"}
	case level == "P" && c.Secure == nil:
		return &reply{503, "Use AUTH TLS before logging in"}
	case level == "C" && c.mustProtect():
		return &reply{534, clearRefused}
	case c.protect != (level == "P"):
		c.data.closeLinks()
		c.protect = !c.protect
	}
	return &reply{200, "OK"}
}

const clearRefused = "Data must travel inside TLS; use PROT P, or have the server started with --allow-clear-ftp"

func (c *conversation) mustProtect() bool { return c.Secure != nil && !c.AllowClear }

func (c *conversation) dcau(_ context.Context, arg string) *reply {
	if word, _ := keyword(arg); word != "N" {
		return &reply{504, noGSI}
	}
	return &reply{200, "OK"}
}

func (c *conversation) rest(_ context.Context, arg string) *reply {
	var err error
	if c.restart, err = ftpwire.ParseRanges(arg); err != nil {
		return replyf(501, "%v", err)
	}
	return &reply{350, "The next transfer will restart there"}
}

func (c *conversation) allo(_ context.Context, arg string) *reply {
	size, _ := keyword(arg)
	var err error
	if c.allocated, err = ftpwire.ParseCount(size); err != nil {
		return replyf(501, "%v", err)
	}
	return &reply{200, "OK"}
}

func (c *conversation) abor(context.Context, string) *reply {
	c.endTransfer(errAborted)
	return &reply{226, "No transfer is under way now"}
}
