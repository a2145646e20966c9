package server

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"haul/internal/door"
	"haul/internal/rpc"
)

// operatorDir is the directory, in the state directory, that has the sockets for the operator's requests.
// Whoever reaches one is the operator, so only the server's own user may enter it.
const operatorDir = "operator"

func listenForOperator(stateDir string) (*localSocket, error) {
	path := filepath.Join(stateDir, operatorDir)
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := os.Chmod(path, 0o700); err != nil {
		return nil, err
	}
	return listenIn(path)
}

// admitOperator has the door answer the operator's requests on a socket. If that fails, the socket's other end notices.
func (s *Server) admitOperator(on syscall.Conn) {
	_ = s.door.Send(&door.Instruction{Operator: true}, on)
}

// dialOperator connects, as the operator, to each server on this host that runs with the options' Config or TokenFile.
// It fails if there is none. The caller must close the connections.
func dialOperator(o Options) (conns []*rpc.Conn, err error) {
	sockets, err := dialServers(o, operatorDir)
	for _, socket := range sockets {
		conns = append(conns, rpc.NewConn(socket))
	}
	return conns, err
}
