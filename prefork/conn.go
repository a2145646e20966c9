package prefork

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sys/unix"
)

const (
	headerSize = 4
	maxMessage = 64 << 20
	maxFiles   = 8
	// sendLimit is how long a peer may leave its socket full before it counts as dead.
	sendLimit = 10 * time.Second
)

// File names need not be UTF-8, so strings travel as byte strings. These fixed options cannot fail.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	decoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed}.DecMode()
)

// Pair returns the two ends of a stream within this host. The far one is for handing over.
func Pair() (near *net.UnixConn, far *os.File, err error) {
	syscall.ForkLock.RLock() // No child may inherit either descriptor.
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fds[0])
		unix.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	far = os.NewFile(uintptr(fds[1]), "socket")
	near, err = Socket[*net.UnixConn](os.NewFile(uintptr(fds[0]), "socket"))
	if err != nil {
		far.Close()
		return nil, nil, err
	}
	return near, far, nil
}

// Socket turns a file that was handed over into a connection of the expected kind. It closes the file.
func Socket[C net.Conn](file *os.File) (socket C, err error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return socket, err
	}
	socket, ok := conn.(C)
	if !ok {
		conn.Close()
		return socket, errors.New("a socket of the wrong kind was handed over")
	}
	return socket, nil
}

// Files are those that came with a message.
type Files []*os.File

// Close closes them all.
func (f Files) Close() {
	for _, file := range f {
		file.Close()
	}
}

// Conn carries structs, and open files with them, between two processes.
type Conn[Sent, Received any] struct {
	socket  *net.UnixConn
	sending sync.Mutex
}

// NewConn owns one end of a Pair.
func NewConn[Sent, Received any](socket *net.UnixConn) *Conn[Sent, Received] {
	return &Conn[Sent, Received]{socket: socket}
}

// Close unblocks Send and Receive at both ends.
func (c *Conn[Sent, Received]) Close() error { return c.socket.Close() }

// Send is safe for concurrent use. The files stay the caller's to close. A message that breaks off closes the Conn.
func (c *Conn[Sent, Received]) Send(message *Sent, files ...syscall.Conn) error {
	body, err := encoding.Marshal(message)
	if err != nil {
		return err
	}
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	return withDescriptors(files, nil, func(fds []int) error {
		var rights []byte
		if len(fds) > 0 {
			rights = unix.UnixRights(fds...)
		}
		c.sending.Lock()
		defer c.sending.Unlock()
		_ = c.socket.SetWriteDeadline(time.Now().Add(sendLimit)) // If this fails, so does the write.
		n, _, err := c.socket.WriteMsgUnix(frame, rights, nil)
		if err == nil && n < len(frame) {
			_, err = c.socket.Write(frame[n:])
		}
		if err != nil && (n > 0 || errors.Is(err, os.ErrDeadlineExceeded)) {
			c.socket.Close()
		}
		return err
	})
}

// withDescriptors calls use with the descriptors of files, which stay open meanwhile. File.Fd would make them blocking,
// for their other holders too.
func withDescriptors(files []syscall.Conn, fds []int, use func([]int) error) (err error) {
	if len(files) == 0 {
		return use(fds)
	}
	raw, err := files[0].SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = withDescriptors(files[1:], append(fds, int(fd)), use) })
	return errors.Join(closed, err)
}

// Receive may be called by one goroutine at a time. The caller owns the files. There may be fewer than were sent, if this
// process has run out of descriptors.
func (c *Conn[Sent, Received]) Receive() (message *Received, files Files, err error) {
	header, control := make([]byte, headerSize), make([]byte, unix.CmsgSpace(4*maxFiles))
	n, controlLen, _, _, err := c.socket.ReadMsgUnix(header, control)
	if err != nil {
		return nil, nil, err
	}
	files = filesIn(control[:controlLen])
	message, err = c.readRest(header, n)
	if err != nil {
		files.Close()
		return nil, nil, err
	}
	return message, files, nil
}

func (c *Conn[Sent, Received]) readRest(header []byte, have int) (*Received, error) {
	if _, err := io.ReadFull(c.socket, header[have:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header)
	if size > maxMessage {
		return nil, errors.New("a message between processes is too long")
	}
	body, message := make([]byte, size), new(Received)
	if _, err := io.ReadFull(c.socket, body); err != nil {
		return nil, err
	}
	return message, decoding.Unmarshal(body, message)
}

func filesIn(control []byte) (files Files) {
	messages, _ := unix.ParseSocketControlMessage(control) // The kernel wrote these, so they are well formed.
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "handed over"))
		}
	}
	return files
}
