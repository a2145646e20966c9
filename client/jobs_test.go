package client_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"haul/client"
	"haul/internal/lab/check"
)

func TestAProgramRunsItsOwnDetachedJobs(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"XDG_STATE_HOME", "XDG_CONFIG_HOME", "PATH"} {
		t.Setenv(name, t.TempDir())
	}
	check.Must(t, os.Mkdir("source", 0o755))
	check.Must(t, os.WriteFile("source/file", []byte("text"), 0o644))
	ctx, source, dest := t.Context(), client.Location{Path: "source"}, client.Location{Path: "dest"}
	o, d := client.Options{Manifest: "sums"}, client.DetachOptions{Name: "nightly"}
	if _, err := client.DetachSync(ctx, source, dest, o, d); !errors.Is(err, client.ErrUsage) || !strings.Contains(err.Error(), "needs the haul program") {
		t.Fatalf("without a haul to run it, the job gives %v", err)
	}

	d.NoProcess = true
	options := client.JobOptions{Background: d.Background}
	submitted, err := client.DetachSync(ctx, source, dest, o, d)
	check.Must(t, err)
	cancelled, err := client.CancelJob(ctx, "nightly", options)
	check.Must(t, err)
	if _, err := client.WaitForJob(ctx, submitted.ID, options, nil); cancelled.State != client.JobCancelled || !errors.Is(err, client.ErrFailed) {
		t.Errorf("the job is %s, and its wait gives %v", cancelled.State, err)
	}
	_, err = client.RetryJob(ctx, submitted.ID, options)
	check.Must(t, err)

	destFile, err := filepath.Abs("dest/file")
	check.Must(t, err)
	t.Chdir(t.TempDir())
	check.Must(t, client.RunJobs(ctx, func(problem string) { t.Error(problem) }))
	ended, err := client.WaitForJob(ctx, "nightly", options, nil)
	check.Must(t, err)
	var manifest strings.Builder
	check.Must(t, client.FetchManifest(ctx, ended.ID, &manifest, options))
	all, err := client.ListJobs(ctx, options)
	check.Must(t, err)
	if text, _ := os.ReadFile(destFile); string(text) != "text" || ended.Summary.Files != 1 || !strings.HasSuffix(manifest.String(), "  file\n") || len(all) != 1 {
		t.Errorf("the copy is %q, the manifest %q, and the jobs are %+v", text, manifest.String(), all)
	}
	if _, err := client.ShowJob(ctx, "another", options); !errors.Is(err, client.ErrNoSource) {
		t.Errorf("a job that does not exist gives %v", err)
	}
}
