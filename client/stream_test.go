package client_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"haul/client"
	"haul/internal/lab/check"
)

func TestAStreamGoesUpAndComesDown(t *testing.T) {
	dir := t.TempDir()
	remote, o := serve(t, dir)
	remote.Path = "file"
	text := strings.Repeat("data", 100_000)
	summary, err := client.Upload(t.Context(), strings.NewReader(text), remote, o)
	if err != nil || summary.Bytes != int64(len(text)) || !summary.Verified || !summary.Durable {
		t.Fatalf("%+v, %v", summary, err)
	}

	broken := errors.New("the producer has failed")
	if _, err := client.Upload(t.Context(), io.MultiReader(strings.NewReader("part"), iotest.ErrReader(broken)), remote, o); !errors.Is(err, broken) {
		t.Errorf("a stream that fails gives %v", err)
	}
	var back bytes.Buffer
	summary, err = client.Download(t.Context(), []client.Location{remote, {Path: filepath.Join(dir, "file")}}, &back, o)
	if err != nil || back.String() != text+text || summary.Files != 2 || !summary.Verified {
		t.Errorf("%d bytes came back: %+v, %v", back.Len(), summary, err)
	}

	closed, err := os.Create(filepath.Join(t.TempDir(), "closed"))
	check.Must(t, errors.Join(err, closed.Close()))
	if _, err := client.Download(t.Context(), []client.Location{remote}, closed, o); !errors.Is(err, os.ErrClosed) {
		t.Errorf("a writer that fails gives %v", err)
	}
	o.Update = true
	if _, err := client.Upload(t.Context(), strings.NewReader(""), remote, o); !errors.Is(err, client.ErrUsage) || !strings.Contains(err.Error(), "Update") {
		t.Errorf("an option that cannot apply gives %v", err)
	}
}
