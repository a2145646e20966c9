package ftpsession

import (
	"context"
	"errors"
)

// Features are the lines of the reply to FEAT, without their leading space.
func Features() []string {
	return []string{
		"CKSM MD5:10;ADLER32:10;SHA1:10;SHA256:11;SHA512:12;", "EPRT", "EPSV", "ERET", "ESTO", "MDTM", "MFMT",
		"MLST type*;size*;modify*;perm*;unique*;UNIX.mode*;", "PARALLEL", "REST STREAM", "SBUF", "SIZE", "SPAS", "SPOR", "TVFS", "UTF8",
	}
}

// Serve answers commands until the client quits or leaves, which is no error. It closes Control.
func (s *Session) Serve(context.Context) error {
	s.Control.Close()
	return errors.ErrUnsupported
}
