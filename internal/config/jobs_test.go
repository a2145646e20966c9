package config

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestTheQueuesSettings(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check.Must(t, err)
	check.Must(t, os.WriteFile(filepath.Join(dir, "notify"), []byte("#!/bin/sh\n"), 0o755))
	for text, want := range map[string]Jobs{
		"": DefaultJobs(),
		`enabled = false
running = 5
unfinished = 6
user = { running = 2, unfinished = 3 }
deadline = "1h"
history = "1w"
notify = ["notify", "a b"]`: {
			All: JobCounts{5, 6}, User: JobCounts{2, 3}, Deadline: time.Hour, History: 7 * 24 * time.Hour, Notify: []string{filepath.Join(dir, "notify"), "a b"},
		},
	} {
		s, err := loadText(t, dir, "[jobs]\n"+text+"\n[users.daemon]\n[exports.work]\npath = \".\"\nread = [\"*\"]\n")
		check.Must(t, err)
		if !reflect.DeepEqual(s.Jobs, want) {
			t.Errorf("%q gives %+v", text, s.Jobs)
		}
	}
	for text, cause := range map[string]string{
		`running = 0`:            "jobs.running: 0 is out of range",
		`user.unfinished = -1`:   "jobs.user.unfinished: -1 is out of range",
		`deadline = "0s"`:        "jobs.deadline: it must be longer",
		`history = "long"`:       `jobs.history: "long" is no length of time`,
		`enabled = "no"`:         "must be true or false",
		`notify = "notify"`:      "must be a list",
		`notify = [""]`:          "jobs.notify: it names no program",
		`notify = ["missing"]`:   "missing: no such file",
		`notify = ["haul.toml"]`: "haul.toml: permission denied",
	} {
		_, err := loadText(t, dir, "[jobs]\n"+text+"\n")
		check.Error(t, err, job.ErrUsage, "line 2", cause)
	}
}
