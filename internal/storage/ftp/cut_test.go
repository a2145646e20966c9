package ftp_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage/ftp"
	"haul/internal/storage/storagetest"
)

// relay stands in a server's control and data connections, and injects faults.
type relay struct {
	// withoutBlocks hides MODE E from the client.
	withoutBlocks bool
	// mostBytes is what a data connection carries each way before it is cut.
	mostBytes int64
	// resets makes that cut a reset. Otherwise it looks like the end of the file.
	resets bool
	// see is called for each command and each line of a reply, before that is passed on.
	see func(line string)

	running sync.WaitGroup
}

// listen forwards the connections to a new port, and returns that. Pass copies one direction.
func (r *relay) listen(t *testing.T, target string, pass func(to io.Writer, from io.Reader)) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Error(err)
		return 0
	}
	context.AfterFunc(t.Context(), func() { listener.Close() })
	r.running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			for to, from := range map[net.Conn]net.Conn{near: far, far: near} {
				r.running.Go(func() {
					pass(to, from)
					to.Close()
				})
			}
		}
	})
	return listener.Addr().(*net.TCPAddr).Port
}

// before puts the relay in front of a server.
func (r *relay) before(t *testing.T, login ftp.Options) ftp.Options {
	t.Cleanup(r.running.Wait)
	passData := func(to io.Writer, from io.Reader) {
		if _, err := io.CopyN(to, from, r.mostBytes); err == nil && r.resets {
			_ = to.(*net.TCPConn).SetLinger(0)
		}
	}
	port := r.listen(t, login.Address, func(to io.Writer, from io.Reader) {
		for lines := bufio.NewScanner(from); lines.Scan(); {
			line := lines.Text()
			r.see(line)
			if port, err := ftpwire.FindExtendedPort(line); err == nil && strings.HasPrefix(line, "229") {
				line = fmt.Sprintf("229 (|||%d|)", r.listen(t, fmt.Sprint("127.0.0.1:", port), passData))
			}
			if line != " PARALLEL" || !r.withoutBlocks {
				fmt.Fprint(to, line, "\r\n")
			}
		}
	})
	login.Address, login.RetryFor = fmt.Sprint("127.0.0.1:", port), time.Minute
	return login
}

func TestTransfersThatAreCutWithinABlockMakeProgress(t *testing.T) {
	for name, c := range map[string]struct{ upload, resets bool }{
		"upload": {upload: true, resets: true}, "download": {resets: true}, "download that ends early": {},
	} {
		t.Run(name, func(t *testing.T) {
			served, login := serve(t)
			faults := &relay{withoutBlocks: true, mostBytes: 100_000, resets: c.resets, see: func(string) {}}
			j, from, to := jobWith(t, served, faults.before(t, login), c.upload)
			data := storagetest.Random(1, 550_000)
			check.Must(t, os.WriteFile(filepath.Join(from, "field"), data, 0o644))
			summary, err := j.Run(t)
			check.Must(t, err)
			got, err := os.ReadFile(filepath.Join(to, "field"))
			if err != nil || !bytes.Equal(got, data) || !summary.Verified {
				t.Errorf("%d bytes have arrived, and the summary is %+v: %v", len(got), summary, err)
			}
		})
	}
}

// A removal on another session could otherwise come before the server has made the file.
func TestAnUploadThatIsGivenUpWaitsForTheServer(t *testing.T) {
	for name, withoutBlocks := range map[string]bool{"stream": true, "blocks": false} {
		t.Run(name, func(t *testing.T) {
			served, login := serve(t)
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			var answered atomic.Bool
			faults := &relay{withoutBlocks: withoutBlocks, mostBytes: 1 << 20, see: func(line string) {
				switch word, _, _ := strings.Cut(line, " "); word {
				case "STOR", "ESTO":
					giveUp()
				case "226", "426":
					answered.Store(ctx.Err() != nil)
				}
			}}
			j, _, _ := jobWith(t, served, faults.before(t, login), true)
			check.Must(t, j.Dest.FS.Begin(t.Context(), []job.Origin{{Dir: true}}, nil))
			w, err := j.Dest.FS.Create(ctx, &job.Entry{Path: "empty", Kind: job.File, Mode: 0o644})
			check.Must(t, err)
			_ = w.Seal() // The upload may be complete by the time it is given up.
			if !answered.Load() {
				t.Error("the upload has ended before the server's last reply")
			}
			w.Discard()
			if left, err := os.ReadDir(served); len(left) > 0 || err != nil {
				t.Errorf("the server holds %v: %v", left, err)
			}
		})
	}
}
