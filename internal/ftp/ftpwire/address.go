package ftpwire

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

var (
	hostPortForm = regexp.MustCompile(`\d+(,\d+){5}`)
	extendedForm = regexp.MustCompile(`\((.+)\)`)
)

// FormatHostPort gives an IPv4 address as PORT and PASV do: h1,h2,h3,h4,p1,p2.
func FormatHostPort(a netip.AddrPort) string {
	return fmt.Sprintf("%s,%d,%d", strings.ReplaceAll(a.Addr().Unmap().String(), ".", ","), a.Port()>>8, a.Port()&0xff)
}

// ParseHostPort is the inverse of FormatHostPort.
func ParseHostPort(text string) (netip.AddrPort, error) {
	var b [6]byte
	parts := strings.SplitN(text, ",", len(b))
	for i, part := range parts {
		n, err := strconv.ParseUint(strings.TrimSpace(part), 10, 8)
		if err != nil || len(parts) != len(b) {
			return netip.AddrPort{}, fmt.Errorf("%.60q is no address of the form h1,h2,h3,h4,p1,p2", text)
		}
		b[i] = byte(n)
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[:4])), uint16(b[4])<<8|uint16(b[5])), nil
}

// FindHostPort reads the first address in the text of a reply to PASV or SPAS.
func FindHostPort(reply string) (netip.AddrPort, error) {
	if found := hostPortForm.FindString(reply); found != "" {
		reply = found
	}
	return ParseHostPort(reply)
}

// ParseExtended reads an address as EPRT gives it: |1|192.0.2.1|port|.
func ParseExtended(text string) (netip.AddrPort, error) {
	family, host, port, ok := splitExtended(text)
	address, err := netip.ParseAddr(host)
	if !ok || err != nil || address.Zone() != "" || family != "1" && family != "2" || address.Is4() != (family == "1") {
		return netip.AddrPort{}, fmt.Errorf("%.80q is no address of the form |1|host|port| or |2|host|port|", text)
	}
	return netip.AddrPortFrom(address.Unmap(), port), nil
}

// FindExtendedPort reads the port in the text of a reply to EPSV: (|||port|).
func FindExtendedPort(reply string) (uint16, error) {
	if found := extendedForm.FindStringSubmatch(reply); found != nil {
		if _, _, port, ok := splitExtended(found[1]); ok {
			return port, nil
		}
	}
	return 0, fmt.Errorf("%.80q holds no port of the form (|||port|)", reply)
}

func splitExtended(text string) (family, host string, port uint16, ok bool) {
	if text == "" {
		return "", "", 0, false
	}
	parts := strings.Split(text, text[:1])
	if len(parts) != 5 || parts[4] != "" {
		return "", "", 0, false
	}
	n, err := strconv.ParseUint(parts[3], 10, 16)
	return parts[1], parts[2], uint16(n), err == nil
}
