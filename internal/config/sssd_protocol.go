package config

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
)

// These are from SSSD's sss_cli.h. All numbers have 32 bits, in the host's byte order.
const (
	sssdGetVersion   = 0x01
	sssdCheckAccount = 0xf3
	sssdVersion      = 3

	sssdRequestStart = 0x4d415049
	sssdRequestEnd   = 0x4950414d
	sssdItemUser     = 1
	sssdItemService  = 2
	sssdItemProcess  = 9
	sssdSystemInfo   = 1

	// A header has the message's length, its command, a status and a reserved number.
	sssdHeaderSize = 16
	sssdMaxReply   = 1 << 20
)

var errSSSDReply = errors.New("SSSD's reply is malformed")

// sssdAnswer is SSSD's verdict on an account: a status of PAM, and its notes for the system's log.
type sssdAnswer struct {
	status uint32
	notes  []string
}

// askSSSD makes the request that pam_sss makes as an account module. It fails with errNobodyToAsk if SSSD does not run.
func askSSSD(ctx context.Context, socket, account string) (sssdAnswer, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return sssdAnswer{}, errNobodyToAsk
	}
	if err != nil {
		return sssdAnswer{}, err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	if _, err := callSSSD(conn, sssdGetVersion, appendNumbers(nil, sssdVersion)); err != nil {
		return sssdAnswer{}, err
	}
	request := appendNumbers(nil, sssdRequestStart)
	request = appendText(request, sssdItemUser, account)
	request = appendText(request, sssdItemService, pamService)
	request = appendNumbers(request, sssdItemProcess, 4, uint32(os.Getpid()), sssdRequestEnd)
	reply, err := callSSSD(conn, sssdCheckAccount, request)
	if err != nil {
		return sssdAnswer{}, err
	}
	return parseSSSDAnswer(reply)
}

func appendNumbers(message []byte, numbers ...uint32) []byte {
	for _, n := range numbers {
		message = binary.NativeEndian.AppendUint32(message, n)
	}
	return message
}

func appendText(message []byte, kind uint32, text string) []byte {
	return append(appendNumbers(message, kind, uint32(len(text)+1)), text+"\x00"...)
}

// callSSSD sends one command, and returns the body of the reply.
func callSSSD(conn io.ReadWriter, command uint32, body []byte) ([]byte, error) {
	if _, err := conn.Write(append(appendNumbers(nil, uint32(sssdHeaderSize+len(body)), command, 0, 0), body...)); err != nil {
		return nil, err
	}
	var header struct{ Length, Command, Status, _ uint32 }
	if err := binary.Read(conn, binary.NativeEndian, &header); err != nil {
		return nil, err
	}
	if header.Status != 0 {
		return nil, fmt.Errorf("SSSD failed: %w", syscall.Errno(header.Status))
	}
	if header.Command != command || header.Length < sssdHeaderSize || header.Length > sssdMaxReply {
		return nil, errSSSDReply
	}
	reply := make([]byte, header.Length-sssdHeaderSize)
	_, err := io.ReadFull(conn, reply)
	return reply, err
}

// parseSSSDAnswer reads a status and a count of items, and then each item's kind, length and data.
func parseSSSDAnswer(reply []byte) (sssdAnswer, error) {
	const pair = 8
	if len(reply) < pair {
		return sssdAnswer{}, errSSSDReply
	}
	answer := sssdAnswer{status: binary.NativeEndian.Uint32(reply)}
	for items := reply[pair:]; len(items) > 0; {
		if len(items) < pair {
			return sssdAnswer{}, errSSSDReply
		}
		kind, length, rest := binary.NativeEndian.Uint32(items), binary.NativeEndian.Uint32(items[4:]), items[pair:]
		if int64(length) > int64(len(rest)) {
			return sssdAnswer{}, errSSSDReply
		}
		if kind == sssdSystemInfo {
			answer.notes = append(answer.notes, strings.TrimSuffix(string(rest[:length]), "\x00"))
		}
		items = rest[length:]
	}
	return answer, nil
}
