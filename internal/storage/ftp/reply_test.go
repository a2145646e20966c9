package ftp

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"haul/internal/lab/check"
)

func TestMain(m *testing.M) { check.Seeded(m) }

func replyReader(text string) *bufio.Reader {
	return bufio.NewReaderSize(strings.NewReader(text), maxLine)
}

func TestAReplyEndsAtItsOwnCode(t *testing.T) {
	for text, want := range map[string]reply{
		"200 fine\r\n": {200, []string{"fine"}},
		"200\n":        {200, []string{""}},
		"211-a\r\n 211 b\r\n212 c\r\n\r\n211-d\r\n2110\r\n211 e\r\n": {211, []string{"a", " 211 b", "212 c", "", "d", "2110", "e"}},
	} {
		from := replyReader(text + "next")
		got, err := readReply(from)
		if rest, _ := io.ReadAll(from); err != nil || got.code != want.code || !slices.Equal(got.lines, want.lines) || string(rest) != "next" {
			t.Errorf("%q gave %d, %q, %v, and left %q", text, got.code, got.lines, err, rest)
		}
	}
}

func TestWhatIsNoReplyIsRefused(t *testing.T) {
	for text, want := range map[string]error{
		"SSH-2.0-OpenSSH\r\n": errNoReply, "\r\n": errNoReply, "20 x\r\n": errNoReply, "2000 x\r\n": errNoReply, "099 x\r\n": errNoReply, "+20 x\r\n": errNoReply,
		"200 " + strings.Repeat("x", maxLine):        errNoReply,
		strings.Repeat("200-again\r\n", maxReply/10): errNoReply,
		"226 cut sho": io.EOF, "226-more\r\n": io.EOF,
	} {
		if _, err := readReply(replyReader(text)); !errors.Is(err, want) {
			t.Errorf("%.40q gave %v, want %v", text, err, want)
		}
	}
}

func TestTheCauseOfARefusal(t *testing.T) {
	const globus = "500-Command failed : GlobusError: v=1 c=INTERNAL_ERROR\r\n500-GridFTP-Error-String: "
	for text, want := range map[string]struct{ absent, denied, full bool }{
		globus + "No such file or directory\r\n500 End.\r\n": {absent: true},
		globus + "Permission denied\r\n500 End.\r\n":         {denied: true},
		globus + "Disk quota exceeded\r\n500 End.\r\n":       {full: true},
		"550 Could not get file size.\r\n":                   {absent: true},
		"550 Permission denied.\r\n":                         {denied: true},
		"550 /quota exceeded/x: not found\r\n":               {absent: true},
		"552 no\r\n":                                         {full: true},
	} {
		r, err := readReply(replyReader(text))
		if err != nil || isNotExist(r) != want.absent || r.denied() != want.denied || r.full() != want.full || strings.Contains(r.Error(), "Globus") {
			t.Errorf("%q gave %q, %v, want %+v", text, r.Error(), err, want)
		}
	}
}

func TestTheChecksumThatIsChosen(t *testing.T) {
	for _, c := range []struct{ feature, offer, want string }{
		{"CKSM", "MD5:10;ADLER32:10;SHA1:10;SHA256:11;SHA512:12;", "SHA256"},
		{"CKSM", "adler32,md5", "md5"},
		{"HASH", "CRC32;SHA-1*;MD5", "SHA-1"},
		{"HASH", "CRC32*", ""},
	} {
		sum := chooseChecksum(map[string]string{c.feature: c.offer})
		if (sum == nil) != (c.want == "") || sum != nil && (sum.name != c.want || sum.ranged != (c.feature == "CKSM")) {
			t.Errorf("%+v gave %+v", c, sum)
		}
	}
}

// FuzzReply runs all that reads a reply, and checks that a message made of one is a short line.
func FuzzReply(f *testing.F) {
	for _, seed := range []string{"213 20260101000000\r\n", "500-a\r\n b\r\n500 End.\r\n", "213 MD5 0-0 d41d8cd98f00b204e9800998ecf8427e x\n", "200\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := readReply(replyReader(text))
		if err != nil {
			return
		}
		if message := r.Error(); r.code < 100 || r.code > 999 || strings.ContainsAny(message, "\r\n") || len(message) > 2*maxQuoted {
			t.Errorf("it gave %q", message)
		}
		var n node
		n.takeTime(r)
		n.takeSize(r)
		if n.Size < 0 || !r.ok() && n.Size != 0 {
			t.Errorf("it gave the size %d", n.Size)
		}
		for _, feature := range []string{"CKSM", "HASH"} {
			if digest := chooseChecksum(map[string]string{feature: "MD5"}).digestIn(r); digest != nil && (len(digest) != 16 || !r.ok()) {
				t.Errorf("it gave the digest %x", digest)
			}
		}
	})
}
