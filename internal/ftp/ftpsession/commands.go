package ftpsession

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"haul/internal/ftp/ftpwire"
)

type handler func(ctx context.Context, arg string) *reply

// command has either a quick handler or a slow one. While a slow one runs, ABOR and STAT are still read.
type command struct {
	quick, slow handler
	usesData    bool
}

func fixed(code int, text string) command {
	return command{quick: func(context.Context, string) *reply { return &reply{code, text} }}
}

// only is a command for a setting of which the server supports one value.
func only(value, refusal string) command {
	return command{quick: func(_ context.Context, arg string) *reply {
		if word, _ := keyword(arg); word != value {
			return &reply{504, refusal}
		}
		return &reply{200, "OK"}
	}}
}

func transfer(h handler) command { return command{slow: h, usesData: true} }

// commandTable returns the commands by their verbs.
func (c *conversation) commandTable() map[string]command {
	loggedIn := fixed(503, "Already logged in; connect again to log in otherwise")
	needless := fixed(200, "OK")
	commands := map[string]command{
		"AUTH": loggedIn, "USER": loggedIn, "PASS": loggedIn, "REIN": loggedIn,
		"NOOP": needless, "CLNT": needless, "SBUF": fixed(200, kernelTunes),
		"QUIT": fixed(221, "Goodbye"),
		"SYST": fixed(215, "UNIX Type: L8"),
		"CCC":  fixed(534, "The control connection stays inside TLS"),
		"DCSC": fixed(504, noGSI),

		"FEAT": {quick: c.feat},
		"HELP": {quick: c.help},
		"STAT": {quick: c.stat},
		"OPTS": {quick: c.opts},
		"SITE": {quick: c.site},
		"TYPE": {quick: c.transfers.setType},
		"STRU": only("F", "Use STRU F"),
		"MODE": {quick: c.data.mode},
		"PBSZ": {quick: c.data.pbsz},
		"PROT": {quick: c.data.prot},
		"DCAU": only("N", noGSI),
		"REST": {quick: c.transfers.rest},
		"ALLO": {quick: c.transfers.allo},
		"ABOR": {quick: c.transfers.abor},

		"PASV": {quick: c.data.pasv},
		"EPSV": {quick: c.data.epsv},
		"SPAS": {quick: c.data.spas},
		"PORT": {quick: c.data.port},
		"EPRT": {quick: c.data.eprt},
		"SPOR": {quick: c.data.spor},

		"PWD":  {quick: c.files.pwd},
		"CWD":  {quick: c.files.cwd},
		"CDUP": {quick: c.files.cdup},
		"SIZE": {quick: c.files.size},
		"MDTM": {quick: c.files.mdtm},
		"MLST": {quick: c.listings.mlst},
		"MKD":  {quick: c.files.mkd},
		"RMD":  {quick: c.files.rmd},
		"DELE": {quick: c.files.dele},
		"RNFR": {quick: c.files.rnfr},
		"RNTO": {quick: c.files.rnto},
		"MFMT": {quick: c.files.mfmt},
		"CKSM": {slow: c.transfers.cksm},

		"RETR": transfer(c.transfers.retr),
		"ERET": transfer(c.transfers.eret),
		"STOR": transfer(c.transfers.stor),
		"APPE": transfer(c.transfers.appe),
		"ESTO": transfer(c.transfers.esto),
		"LIST": transfer(c.listings.list),
		"NLST": transfer(c.listings.nlst),
		"MLSD": transfer(c.listings.mlsd),
	}
	for _, verb := range []string{"PWD", "CWD", "MKD", "RMD"} {
		commands["X"+verb] = commands[verb]
	}
	return commands
}

const (
	noGSI       = "GSI is not supported; use ftp:// with a password"
	kernelTunes = "OK; the kernel tunes the buffers"
)

// Features are the lines of the reply to FEAT, without their leading space.
func Features() []string { return features(ftpwire.FactNames()) }

func features(chosenFacts []string) []string {
	mlst := "MLST "
	for _, fact := range ftpwire.FactNames() {
		mlst += fact
		if slices.Contains(chosenFacts, fact) {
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
	if c.session.Secure != nil {
		lines = append(lines, "AUTH TLS", "PBSZ", "PROT")
	}
	return multiline(211, append(append(lines, features(c.listings.facts)...), "End")...)
}

func (c *conversation) help(context.Context, string) *reply {
	lines := []string{"The commands are"}
	for verbs := range slices.Chunk(slices.Sorted(maps.Keys(c.commands)), 12) {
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

// keyword splits an argument into its first word, in upper case, and the rest.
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
		c.listings.facts = slices.DeleteFunc(ftpwire.FactNames(), func(fact string) bool { return !slices.Contains(asked, strings.ToLower(fact)) })
		return &reply{200, "MLST OPTS " + strings.Join(append(slices.Clone(c.listings.facts), ""), ";")}
	case "RETR":
		for option := range strings.SplitSeq(options, ";") {
			if name, value, _ := strings.Cut(strings.TrimSpace(option), "="); strings.EqualFold(name, "Parallelism") {
				first, _, _ := strings.Cut(value, ",")
				n, err := strconv.Atoi(first)
				if err != nil || n < 1 {
					return &reply{501, "Give the parallelism as N,N,N with N from 1 up"}
				}
				c.data.parallelism = n
			}
		}
		return &reply{200, "OK"}
	}
	return &reply{501, "There are options for UTF8, MLST and RETR only"}
}

func (c *conversation) site(ctx context.Context, arg string) *reply {
	switch verb, rest := keyword(arg); verb {
	case "CHMOD":
		return c.files.chmod(ctx, rest)
	case "UTIME":
		answer := c.files.mfmt(ctx, rest)
		if answer.code == 213 {
			answer.code = 250
		}
		return answer
	case "CLIENTINFO":
		return &reply{250, "OK"}
	case "RETRBUFSIZE", "STORBUFSIZE", "RBUFSZ", "RBUFSIZ", "SBUFSZ", "SBUFSIZ", "BUFSIZE":
		return &reply{200, kernelTunes}
	case "HELP":
		return multiline(214, "The SITE commands are", "CHMOD CLIENTINFO HELP RETRBUFSIZE STORBUFSIZE UTIME", "End")
	}
	return &reply{500, "Unknown SITE command; try SITE HELP"}
}
