package run

import (
	"errors"
	"testing"

	"haul/internal/auth"
	"haul/internal/job"
)

// bothWays returns a task from one location to the other, and one back.
func bothWays(t *testing.T, one, other string, c auth.Credentials) (tasks []task) {
	t.Helper()
	a, errA := ParseLocation(one)
	b, errB := ParseLocation(other)
	if err := errors.Join(errA, errB); err != nil {
		t.Fatal(err)
	}
	for _, ends := range [][]Location{{a, b}, {b, a}} {
		tasks = append(tasks, task{Job: Job{Sources: ends[:1], Dest: ends[1]}, Caller: Caller{Credentials: c}})
	}
	return tasks
}

func TestASecretReachesOnlyOneOfAnFTPServerAndAHaulServer(t *testing.T) {
	secrets := auth.Credentials{Password: "sesame", PasswordFile: "password", CertFile: "certificate", KeyFile: "key"}
	for _, c := range []struct {
		ftp, other                string
		ftpPassword, ftpCertified bool
	}{
		{"ftp://archive/", "haul://ann@site/", false, false},
		{"ftp://anonymous@archive/", "haul://ann@site/", false, false},
		{"ftps://ftp@archive/", "haul://ann@site/", false, false},
		{"ftp://bob@archive/", "haul://site/", true, false},
		{"ftps://bob@archive/", "haul://site/", true, true},
		{"ftps://archive/", "ann@site:", true, true},
		{"ftps://bob@archive/", "ann@site:", true, true},
	} {
		for _, task := range bothWays(t, c.ftp, c.other, secrets) {
			if err := task.checkCredentials(); err != nil {
				t.Errorf("%v: %v", c, err)
			}
			for i, end := range []Location{task.Sources[0], task.Dest} {
				got := task.credentials(i == 1)
				password, certified := got.Password+got.PasswordFile != "", got.CertFile+got.KeyFile != ""
				if end.Scheme != SSH && (password != (end.IsForeign() == c.ftpPassword) || certified != (end.IsForeign() == c.ftpCertified)) {
					t.Errorf("from %v to %v, %v gets %+v", task.Sources[0], task.Dest, end, got)
				}
			}
		}
	}
}

func TestAPasswordThatFitsBothEndsIsRefusedBeforeEitherIsReached(t *testing.T) {
	var runner Runner
	runner.Backends = map[string]Connector{FTP: nil} // Calling it would panic.
	for _, c := range []auth.Credentials{{Password: "sesame"}, {PasswordFile: "password"}} {
		for _, task := range bothWays(t, "ftp://bob@127.0.0.1/a", "haul://ann@127.0.0.1/b", c) {
			if _, err := runner.Run(t.Context(), task.Job, task.Caller); !errors.Is(err, job.ErrUsage) {
				t.Errorf("with %+v: %v", c, err)
			}
		}
	}
}
