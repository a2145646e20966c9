package session

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"haul/internal/job"
	"haul/internal/wire"
)

func notHaul(reply string) error {
	return &job.Error{
		Code:   job.ErrConnection,
		Cause:  fmt.Sprintf("what listens there is not a haul server: it said %.60q", reply),
		Remedy: "check the host and the port",
	}
}

func awaitGreeting(r io.Reader) error { return expectReply(r, "220 "+wire.Greeting) }

func awaitTLS(r io.Reader) error {
	if err := awaitGreeting(r); err != nil {
		return err
	}
	return expectReply(r, "234 ")
}

// awaitSwitch reads the replies to FEAT and to the command that switches from FTP to haul's protocol.
func awaitSwitch(r io.Reader) error {
	const maxFeatures = 100
	for range maxFeatures {
		line, err := readLine(r, "")
		if err != nil {
			return connectionLost(err)
		}
		if strings.HasPrefix(line, "211 ") {
			if err := expectReply(r, "200 "); err != nil {
				return connectionLost(err)
			}
			return nil
		}
	}
	return job.Violation("its reply to FEAT does not end")
}

func expectReply(r io.Reader, prefix string) error {
	line, err := readLine(r, prefix)
	if !strings.HasPrefix(line, prefix) && (err == nil || line != "") {
		return notHaul(line)
	}
	return err
}

// readLine reads a byte at a time, since TLS follows the line. It gives up
// early on a line that does not begin with prefix, because such a line may never end.
func readLine(r io.Reader, prefix string) (string, error) {
	const maxLine, enoughToShow = 512, 40
	var line []byte
	for b := make([]byte, 1); len(line) < maxLine; line = append(line, b[0]) {
		if len(line) >= enoughToShow && !bytes.HasPrefix(line, []byte(prefix)) {
			break
		}
		if _, err := io.ReadFull(r, b); err != nil {
			return string(line), err
		}
		if b[0] == '\n' {
			break
		}
	}
	return strings.TrimSuffix(string(line), "\r"), nil
}
