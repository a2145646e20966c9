package job

import (
	"net/url"
	"strconv"
	"strings"
)

// HintForMissing points out what is easy to overlook in a name that does not exist. It returns "" for an ordinary name.
func HintForMissing(name string) string {
	decoded, err := url.PathUnescape(name)
	switch {
	case strings.Contains(name, "\r"):
		return "the name holds a carriage return, so check the line ends of the list or script that it comes from"
	case strings.TrimSpace(name) != name:
		return "the name begins or ends with a blank, which counts as part of it"
	case strings.Contains(name, "%20") && err == nil:
		return "a name is taken as it is written, and %20 is not read as a blank, so try " + strconv.Quote(decoded)
	}
	return ""
}
