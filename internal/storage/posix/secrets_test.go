package posix

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

func TestASecretThatComesLaterIsHiddenAtOnce(t *testing.T) {
	ctx, home := t.Context(), t.TempDir()
	token := filepath.Join(home, "config/haul/token")
	var secrets Secrets
	secrets.Add(SecretList{}.With(Secret{Path: token, MayComeLater: true}))
	export, err := OpenWithin(ctx, home, "", false, &secrets)
	check.Must(t, err)
	defer export.Close()
	check.Must(t, export.MakeDir(ctx, "other"))
	for _, dir := range []string{"config", "config/haul"} {
		if err := export.Rename(ctx, "other", dir); err == nil {
			t.Fatalf("a client has put a directory of its own at %s", dir)
		}
		check.Must(t, export.MakeDir(ctx, dir))
	}
	for _, path := range []string{token, filepath.Join(home, "other/token")} {
		check.Must(t, os.WriteFile(path, []byte(path), 0o600))
	}
	if _, err := export.Describe(ctx, "config/haul/token"); !errors.Is(err, job.ErrNoSource) && !errors.Is(err, storage.ErrReserved) {
		t.Errorf("looking the secret up gave %v", err)
	}
	_, err = export.Describe(ctx, "other/token")
	check.Must(t, err)
}

func TestALogThatIsMovedAndGrowsIsHiddenUntilItIsClosed(t *testing.T) {
	dir := t.TempDir()
	log := Secret{Path: dir + "/audit", HeldOpen: true}
	check.Must(t, os.WriteFile(log.Path, []byte("one"), 0o600))
	list := SecretList{}.With(log)
	var secrets Secrets
	secrets.Add(list)
	check.Must(t, os.Rename(log.Path, dir+"/moved"))
	check.Must(t, os.WriteFile(dir+"/moved", []byte("one, two"), 0o600))
	info, err := lookCached(dir + "/moved")
	check.Must(t, err)
	if secrets.secrecyOf(&directory{fd: -1}, "moved", info) != hidden {
		t.Error("the log that the server writes to is shown")
	}
	secrets.Add(list.With(log))
	if secrets.secrecyOf(&directory{fd: -1}, "moved", info) != ordinary {
		t.Error("an inode that may pass to another file stays hidden")
	}
}
