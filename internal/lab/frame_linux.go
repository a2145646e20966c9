package lab

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A frame is what a TUN device reads and writes: a virtio_net_hdr, then an IPv4
// packet. With segmentation offloaded, one frame stands for up to 64 KiB of wire
// packets that share their headers. Carrying it whole costs two system calls
// rather than ninety, which is what makes the emulation cheap.
type frame []byte

// Offsets in struct virtio_net_hdr, whose fields have the host's byte order.
const (
	vnetGSOType    = 1
	vnetGSOSize    = 4
	vnetCsumStart  = 6
	vnetCsumOffset = 8
	vnetLen        = 10
)

const (
	maxFrame   = vnetLen + 1<<16
	maxHeaders = vnetLen + 60 + 60 // IPv4 and TCP, each with all options
	udpHeader  = 8
	tcpFIN     = 0x01
	tcpPSH     = 0x08
)

// openTUN makes a device in the calling thread's namespace, which lasts until
// the returned non-blocking descriptor is closed.
func openTUN(name string) (int, error) {
	req, err := unix.NewIfreq(name)
	if err != nil {
		return -1, err
	}
	req.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("opening /dev/net/tun: %w", err)
	}
	if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, req); err == nil {
		const tcp, udp = unix.TUN_F_CSUM | unix.TUN_F_TSO4, unix.TUN_F_USO4 | unix.TUN_F_USO6
		if err = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcp|udp); err != nil {
			err = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcp) // UDP's needs Linux 6.2
		}
	}
	if err != nil {
		return -1, errors.Join(fmt.Errorf("making a TUN device: %w", err), unix.Close(fd))
	}
	return fd, nil
}

func (f frame) field(offset int) int { return int(binary.NativeEndian.Uint16(f[offset:])) }

func (f frame) isIPv4() bool    { return len(f) > vnetLen && f[vnetLen]>>4 == 4 }
func (f frame) protocol() byte  { return f[vnetLen+9] }
func (f frame) offloaded() bool { return f[vnetGSOType] != unix.VIRTIO_NET_HDR_GSO_NONE }
func (f frame) isUDP() bool     { return f[vnetGSOType] == unix.VIRTIO_NET_HDR_GSO_UDP_L4 }

// headerLen returns where the payload of an offloaded frame starts.
func (f frame) headerLen() int {
	transport := vnetLen + f.field(vnetCsumStart)
	if f.isUDP() {
		return transport + udpHeader
	}
	return transport + int(f[transport+12]>>4)*4
}

// onWire returns how many packets the frame stands for, and their total size.
func (f frame) onWire() (packets, bytes int) {
	if !f.offloaded() {
		return 1, len(f) - vnetLen
	}
	headers, segment := f.headerLen(), f.field(vnetGSOSize)
	payload := len(f) - headers
	packets = (payload + segment - 1) / segment
	return packets, payload + packets*(headers-vnetLen)
}

// slice makes packets [first, end) of an offloaded frame a frame of their own, without copying the payload. It writes
// headers, a copy of f's original ones, over the bytes before the part. So parts must be made and used in order.
func (f frame) slice(headers frame, first, end int) frame {
	segment := headers.field(vnetGSOSize)
	from, to := first*segment, min(len(headers)+end*segment, len(f))
	part := f[from:to]
	copy(part, headers)

	be := binary.BigEndian
	packet := part[vnetLen:]
	ip, transport := packet[:part.field(vnetCsumStart)], packet[part.field(vnetCsumStart):]
	be.PutUint16(ip[2:], uint16(len(packet)))
	be.PutUint16(ip[10:], 0)
	be.PutUint16(ip[10:], ^onesSum(ip, 0))

	if part.isUDP() {
		be.PutUint16(transport[4:], uint16(len(transport)))
	} else {
		be.PutUint32(transport[4:], be.Uint32(transport[4:])+uint32(from))
		if to < len(f) {
			transport[13] &^= tcpFIN | tcpPSH
		}
	}
	// An offloaded checksum covers just the addresses, protocol and length.
	pseudo := onesSum(ip[12:20], uint32(ip[9])+uint32(len(transport)))
	be.PutUint16(transport[part.field(vnetCsumOffset):], pseudo)

	if end-first == 1 {
		part[vnetGSOType] = unix.VIRTIO_NET_HDR_GSO_NONE
		binary.NativeEndian.PutUint16(part[vnetGSOSize:], 0)
	}
	return part
}

// onesSum adds the 16-bit words of b to sum as the Internet checksum does.
func onesSum(b []byte, sum uint32) uint16 {
	for ; len(b) >= 2; b = b[2:] {
		sum += uint32(binary.BigEndian.Uint16(b))
	}
	sum = sum>>16 + sum&0xffff
	return uint16(sum + sum>>16)
}
