package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
)

// node is one of the two hosts, with a temporary directory that its shell removes when it exits.
type node struct {
	*shell
	// name is what the report calls it.
	name    string
	dir     string
	address netip.Addr
}

// The traps also run when ssh is cut or this program is killed, since the shell's input then ends.
// All that haul would keep in the user's home goes into the directory too.
const makeDir = `server= dir=
	clean_up() {
		trap '' HUP INT TERM PIPE
		if [ -n "$server" ]; then kill "$server"; wait "$server"; fi 2>/dev/null
		cd / && rm -rf "$dir"
		exit
	}
	trap clean_up EXIT
	trap exit HUP INT TERM PIPE
	cd -- "${parent:-${TMPDIR:-/tmp}}" && dir=$(mktemp -d "$PWD/haul-check.XXXXXX") && cd "$dir" && mkdir data &&
		export HOME="$dir" TMPDIR="$dir" && unset XDG_CONFIG_HOME XDG_CACHE_HOME XDG_STATE_HOME && printf '%s\n' "$dir"`

// describe prints nothing that identifies a node, such as its name or a GUID.
const describe = `uname -srm
	sed -n 's/^PRETTY_NAME="*\([^"]*\).*/\1/p' /etc/os-release 2>/dev/null
	echo "$(nproc) cores,$(sed -n 's/^model name[^:]*://p' /proc/cpuinfo | head -n 1),$(sed -n 's/^MemTotal: */ /p' /proc/meminfo) of memory"
	echo "ulimit -l $(ulimit -l), ulimit -n $(ulimit -n), $([ "$(id -u)" = 0 ] && echo root || echo an ordinary user)"
	for library in /usr/lib*/libibverbs.so.1.* /usr/lib/*/libibverbs.so.1.*; do
		[ ! -e "$library" ] || basename "$library"
	done
	for device in /sys/class/infiniband/*; do
		printf %s "${device##*/}:"
		[ ! -e "$device/device/driver" ] || printf ' driver %s' "$(basename "$(readlink "$device/device/driver")")"
		for fact in hca_type board_id fw_ver; do
			value=$(cat "$device/$fact" 2>/dev/null)
			[ -z "$value" ] || printf ' %s %s' $fact "$value"
		done
		echo
		for port in "$device"/ports/*; do
			echo "  port ${port##*/}: $(cat "$port/link_layer"), $(cat "$port/rate"), $(sed 's/.*: //' "$port/state")"
		done
	done`

// platform returns the operating system and the architecture.
func (n *node) platform() (string, error) { return n.run("uname -sm") }

func (n *node) hasDevice() bool {
	_, err := n.run(`[ -n "$(ls /sys/class/infiniband 2>/dev/null)" ]`)
	return err == nil
}

// checkFit says why the two nodes cannot be checked, if they cannot.
func checkFit(near, far *node, host string) error {
	here, err := near.platform()
	if err != nil {
		return err
	}
	there, err := far.platform()
	if err != nil {
		return fmt.Errorf("at %s: %w", host, err)
	}
	if here != there {
		return fmt.Errorf("%s is %q and this node is %q, so it cannot run the programs built here; take two nodes of one kind", host, there, here)
	}
	var lacking []string
	if !near.hasDevice() {
		lacking = append(lacking, "this node")
	}
	if !far.hasDevice() {
		lacking = append(lacking, host)
	}
	if len(lacking) > 0 {
		return fmt.Errorf("there is no RDMA device at %s; load the card's driver, or take nodes that have one", strings.Join(lacking, " or at "))
	}
	return nil
}

// findAddresses takes the address at which ssh has reached the far node, and the one that leads there from the near node.
func findAddresses(near, far *node, host string) error {
	text, err := far.run(`set -- $SSH_CONNECTION; echo "$3"`)
	if err == nil {
		far.address, err = netip.ParseAddr(text)
	}
	if err != nil {
		return fmt.Errorf("%s does not tell its address in $SSH_CONNECTION; log in through OpenSSH's server", host)
	}
	route, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(far.address, 9))) // This sends nothing.
	if err != nil {
		return fmt.Errorf("this node has no route to %s at %v; name it by its address on the RDMA network", host, far.address)
	}
	defer route.Close()
	near.address, far.address = route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), far.address.Unmap()
	if near.address == far.address || far.address.IsLoopback() {
		return fmt.Errorf("ssh has reached %s at %v, which is this node's own address; name another node by its address on the RDMA network", host, far.address)
	}
	return nil
}

// prepare makes both nodes ready for the checks.
func prepare(ctx context.Context, near, far *node, o options) (err error) {
	defer func() {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
	}()
	if err := checkFit(near, far, o.host); err != nil {
		return err
	}
	if err := findAddresses(near, far, o.host); err != nil {
		return err
	}
	for _, n := range []*node{near, far} {
		n.dir, err = n.run("parent=" + quote(o.dir) + "\n" + makeDir)
		if err != nil {
			return fmt.Errorf("cannot make a directory at the %s (%w); name another place with DIR=", n.name, err)
		}
	}
	for _, program := range []string{"haul", "transport.test"} {
		if err := far.install(filepath.Join(o.programs, program), program); err != nil {
			return fmt.Errorf("cannot copy %s to %s (%w); if there is no room, name another place with DIR=", program, o.host, err)
		}
	}
	if _, err := far.run("./haul version"); err != nil {
		return fmt.Errorf("haul does not run at %s (%w); if programs may not run from that place, name another with DIR=", o.host, err)
	}
	return nil
}
