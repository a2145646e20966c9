package auth

import (
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

// load returns the identity in file, which must be new or not as wantCreated
// says, and the file's last token.
func load(t *testing.T, file string, wantCreated bool) (*Identity, Token) {
	t.Helper()
	id, created, err := LoadIdentity(file)
	if err != nil || created != wantCreated {
		t.Fatalf("created %t, %v", created, err)
	}
	tokens, err := LoadTokens([]string{file}, nil)
	check.Must(t, err)
	return id, tokens[len(tokens)-1]
}

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check.Must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		check.Must(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestIdentityIsCreatedReusedAndRotated(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "config", "haul")
	file := filepath.Join(dir, "token")
	id, token := load(t, file, true)
	for path, want := range map[string]os.FileMode{dir: 0o700, file: 0o600, file + ".key": 0o600} {
		info, err := os.Stat(path)
		check.Must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
	if !id.Owner.Accepts(SecretProof(token.Secret[:])) || id.Owner.Accepts(SecretProof(token.Secret[:31])) || id.Owner.Accepts(SecretProof(nil)) || id.Owner.Accepts(SecretProof(token.Fingerprint[:])) {
		t.Error("the identity does not admit exactly its secret")
	}

	writeFile(t, file, "# another site\n"+sample(1).Encode()+"\n"+token.Encode())
	other := sample(1)
	id, _ = load(t, file, false)
	if !id.Owner.Accepts(SecretProof(token.Secret[:])) || id.Owner.Accepts(SecretProof(other.Secret[:])) {
		t.Error("the wrong line was chosen")
	}

	check.Must(t, os.Remove(file))
	id, rotated := load(t, file, true)
	if rotated.Fingerprint != token.Fingerprint || id.Owner.Accepts(SecretProof(token.Secret[:])) || !id.Owner.Accepts(SecretProof(rotated.Secret[:])) {
		t.Error("removing the token did not change the secret alone")
	}
}

func TestServersThatStartAtOnceAgree(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	ids := make([]*Identity, 8)
	var creators atomic.Int32
	var wg sync.WaitGroup
	for i := range ids {
		wg.Go(func() {
			id, created, err := LoadIdentity(dir + "/token")
			ids[i] = id
			if err != nil {
				t.Error(err)
			}
			if created {
				creators.Add(1)
			}
		})
	}
	wg.Wait()
	_, token := load(t, dir+"/token", false)
	for i, id := range ids {
		if id == nil || !id.Owner.Accepts(SecretProof(token.Secret[:])) || id.Fingerprint() != token.Fingerprint {
			t.Errorf("server %d has another identity", i)
		}
	}
	if files := contents(t, dir); creators.Load() != 1 || len(files) != 2 {
		t.Errorf("%d creators left %d files", creators.Load(), len(files))
	}
}

func TestBrokenIdentityIsLeftAlone(t *testing.T) {
	for cause, damage := range map[string]func(file string){
		"is missing":     func(file string) { check.Must(t, os.Remove(file+".key")) },
		"belongs to":     func(file string) { writeFile(t, file, sample(1).Encode()) },
		"holds no token": func(file string) { writeFile(t, file, "") },
		"line 1":         func(file string) { writeFile(t, file, "notes") },
		"Ed25519":        func(file string) { writeFile(t, file+".key", "notes") },
		"server's key":   func(file string) { writeFile(t, file+".key", ""); check.Must(t, os.Remove(file)) },
	} {
		dir := t.TempDir()
		file := dir + "/token"
		load(t, file, true)
		damage(file)
		before := contents(t, dir)
		_, _, err := LoadIdentity(file)
		check.Error(t, err, job.ErrUsage, file, cause)
		if !maps.Equal(contents(t, dir), before) {
			t.Errorf("the files changed after %q", err)
		}
	}
}

func TestIdentityWithNowhereToGo(t *testing.T) {
	file := writeFile(t, t.TempDir()+"/file", "") + "/token"
	_, _, err := LoadIdentity(file)
	check.Error(t, err, job.ErrUsage, file, "not a directory", "--token-file")
}
