package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// personalFile is a user's own settings as they are typed.
type personalFile struct {
	Jobs struct {
		Running           int
		Deadline, History string
		Notify            []string
	}
}

func defaultPersonalJobs() Jobs {
	jobs := DefaultJobs()
	jobs.User.Running = 16 // There is no other user to make way for, and each watch keeps its place.
	return jobs
}

// LoadPersonalJobs reads the settings for the jobs that run on a user's own host. Without a file, it returns the defaults.
func LoadPersonalJobs() (Jobs, error) {
	jobs := defaultPersonalJobs()
	dir, err := os.UserConfigDir()
	if err != nil {
		return jobs, nil //nolint:nilerr // Without a home there is no file.
	}
	file := filepath.Join(dir, "haul", "settings.toml")
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return jobs, nil
	}
	var f personalFile
	d, k := readDocument(file, "docs/jobs.md", &f), key{"jobs"}
	if d.err != nil {
		return jobs, d.err
	}
	jobs.User.Running = d.count(k.at("running"), f.Jobs.Running, jobs.User.Running, 1, maxCount)
	jobs.Deadline = positiveDuration(d, k.at("deadline"), f.Jobs.Deadline, jobs.Deadline)
	jobs.History = positiveDuration(d, k.at("history"), f.Jobs.History, jobs.History)
	if len(f.Jobs.Notify) > 0 {
		jobs.Notify = slices.Clone(f.Jobs.Notify)
		jobs.Notify[0] = programPath(d, k.at("notify"), jobs.Notify[0])
	}
	if d.err != nil {
		return defaultPersonalJobs(), d.err
	}
	return jobs, nil
}
