package prefork

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"haul/internal/lab/check"
)

func TestFilesStayWithTheirMessages(t *testing.T) {
	near, file, err := Pair()
	check.Must(t, err)
	far, err := Socket[*net.UnixConn](file)
	check.Must(t, err)
	from, to := NewConn[string, string](near), NewConn[string, string](far)
	defer to.Close()
	// One is far longer than a socket's buffer, and every other has a pipe that holds its first byte.
	texts := []string{"a", "\xff\x00", "c", strings.Repeat("d", 3<<20), "e", "f"}
	var sender errgroup.Group
	sender.Go(func() error {
		defer from.Close()
		for i, text := range texts {
			if i%2 == 0 {
				err = from.Send(&text)
			} else {
				r, w, _ := os.Pipe()
				_, _ = io.WriteString(w, text[:1])
				w.Close()
				err = from.Send(&text, r)
				r.Close()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	for i, text := range texts {
		got, files, err := to.Receive()
		check.Must(t, err)
		if *got != text || len(files) != i%2 {
			t.Fatalf("message %d is %.10q with %d files", i, *got, len(files))
		}
		for _, f := range files {
			if held, _ := io.ReadAll(f); string(held) != text[:1] {
				t.Errorf("message %d came with the file of %q", i, held)
			}
		}
		files.Close()
	}
	if _, _, err := to.Receive(); err == nil || sender.Wait() != nil {
		t.Error("the end was not noticed")
	}
}
