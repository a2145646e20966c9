package run_test

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/run"
)

var (
	sourceFiles = []string{
		"run/a=a", "run/sub/b=b", "run/sub/caf\xe9=latin", "run/out->../private", "run/tofile->a", "private/key=secret", "runner=beside",
		"one.h5=1", "two.h5=2", "latest->run", "link->private/key", "set/all.visit=0.vtk\n1.vtk\n", "set/0.vtk=0", "set/1.vtk=1", "set/other=x",
	}
	destFiles = []string{"old/a=stale", "old/extra=extra", "old/sub/b=b", "old/out2->../private", "earlier/a=a", "current->earlier", "via->old", "private/key=secret"}
)

func TestAJobWorksUnderItsCredentialsAsUnderTheUsersLogin(t *testing.T) {
	t.Parallel()
	from, to := serveDir(t), serveDir(t)
	type J = run.Job
	rules := []job.Rule{{Include: true, Pattern: "b"}, {Pattern: "caf*"}, {Pattern: "two.h5"}, {Pattern: "1.vtk"}, {Pattern: "extra", Side: job.DestSide}}
	cases := map[string]struct {
		job        J
		sources    []string
		dest, list string
		// retry is the failed list of a further run under the same credentials.
		retry              string
		ftpSource, ftpDest bool
	}{
		"a file":                  {sources: []string{"one.h5"}, dest: "old/"},
		"a rename":                {sources: []string{"one.h5"}, dest: "new/deep/name", job: J{BackupDir: "kept"}},
		"a symlink renamed":       {sources: []string{"link"}, dest: "name"},
		"into a symlink":          {sources: []string{"one.h5"}, dest: "via"},
		"several operands":        {sources: []string{"one.h5", "latest", "set/"}, dest: "new/deep", job: J{Recursive: true}},
		"wildcards":               {sources: []string{"*.h5", "l*t/s?b"}, dest: "new", job: J{Recursive: true}},
		"whole paths":             {sources: []string{"./run/sub/b", "./*.h5"}, dest: "new", job: J{Relative: true}},
		"following":               {sources: []string{"run"}, dest: "new", job: J{Mode: job.Sync, Follow: true}},
		"a set":                   {sources: []string{"set/all.visit"}, dest: "new/", job: J{Sets: true}},
		"a list through a link":   {sources: []string{"run"}, dest: "new", list: "a\nout/key\n", job: J{Selected: true}},
		"a list with a directory": {sources: []string{"run"}, dest: "old", list: "sub\na\n", job: J{Mode: job.Sync, Selected: true, Delete: true}},
		"a list to an FTP site":   {sources: []string{"run"}, dest: "old", list: "sub\n", ftpDest: true, job: J{Mode: job.Sync, Selected: true, Delete: true}},
		"a list of a copy":        {sources: []string{"run"}, dest: "new", list: "sub\n", job: J{Selected: true, Recursive: true}},
		"draining a list":         {sources: []string{"run"}, dest: "new", list: "a\nsub/b\n", retry: "a\n", job: J{Selected: true, RemoveSourceFiles: true}},
		"deletion with backups":   {sources: []string{"run"}, dest: "old", job: J{Mode: job.Sync, Delete: true, BackupDir: "../kept"}},
		"an earlier copy":         {sources: []string{"run"}, dest: "new", job: J{Mode: job.Sync, LinkDest: []string{"../current"}}},
		"draining":                {sources: []string{"run"}, dest: "old", job: J{Mode: job.Sync, RemoveSourceFiles: true}},
		"draining a set":          {sources: []string{"set/all.visit"}, dest: "new/", job: J{Sets: true, RemoveSourceFiles: true}},
		"a relay":                 {sources: []string{"run"}, dest: "old", job: J{Mode: job.Sync, Relay: true, Checksum: true}},
		"the retry of a sync":     {sources: []string{"run"}, dest: "new", retry: "sub/b\ntofile\n", job: J{Mode: job.Sync}},
		"the retry of a copy":     {sources: []string{"run"}, dest: "new", retry: `# haul failed list 1 in "run"` + "\nsub/b\nout\n", job: J{Recursive: true}},
		"a filtered copy":         {sources: []string{"*.h5", "run"}, dest: "new", job: J{Recursive: true, Rules: rules}},
		"a filtered drain":        {sources: []string{"run"}, dest: "old", job: J{Mode: job.Sync, RemoveSourceFiles: true, Rules: rules}},
		"a filtered list":         {sources: []string{"run"}, dest: "new", list: "sub\n", job: J{Selected: true, Recursive: true, Rules: rules}},
		"a filtered set":          {sources: []string{"set/all.visit"}, dest: "new/", job: J{Sets: true, AllowIncomplete: true, Rules: rules}},
		"a filtered retry":        {sources: []string{"run"}, dest: "new", retry: `# haul failed list 1 in "run"` + "\nsub\nsub/b\n", job: J{Recursive: true, Rules: rules}},
		"a filter, to FTP":        {sources: []string{"run/sub"}, dest: "old", ftpDest: true, job: J{Mode: job.Sync, Delete: true, Rules: rules}},
		"deletion from FTP":       {sources: []string{"run/sub"}, dest: "old", ftpSource: true, job: J{Mode: job.Sync, Delete: true}},
		"a copy from FTP":         {sources: []string{"run/sub"}, dest: "old", ftpSource: true, job: J{Recursive: true, Checksum: true}},
		"deletion at an FTP site": {sources: []string{"run/sub"}, dest: "old/sub", ftpDest: true, job: J{Mode: job.Sync, Delete: true}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			outcome := func(top string, asJob bool) string {
				plant(t, filepath.Join(from.dir, top), sourceFiles...)
				plant(t, filepath.Join(to.dir, top), destFiles...)
				j, atSource, atDest := c.job, from.owner, to.owner
				j.Dest, j.NoFsync = to.at(top+"/"+c.dest), !j.RemoveSourceFiles
				for _, source := range c.sources {
					j.Sources = append(j.Sources, from.at(top+"/"+source))
				}
				if c.ftpSource {
					j.Sources[0], atSource = from.overFTP(t, j.Sources[0].Path)
				} else if c.ftpDest {
					j.Dest, atDest = to.overFTP(t, j.Dest.Path)
				}
				user := callerOf(atSource, atDest)
				if asJob && !c.ftpSource {
					atSource = credentialOf(t, j, user, run.AtSource, c.list)
				}
				if asJob && !c.ftpDest {
					atDest = credentialOf(t, j, user, run.AtDest, c.list)
				}
				caller := callerOf(atSource, atDest)
				if _, err := newRunner().Rehearse(t.Context(), j, caller); err != nil {
					t.Fatalf("%s: rehearsing: %v", top, err)
				}
				if c.retry != "" {
					j.Selected = true
				}
				caller.List = strings.NewReader(cmp.Or(c.retry, c.list))
				if !j.RemoveSourceFiles && !c.ftpSource && !c.ftpDest {
					caller.Records.Manifest = filepath.Join(t.TempDir(), "manifest")
				}
				summary, err := newRunner().Run(t.Context(), j, caller)
				if err != nil || summary.Files+summary.Linked == 0 {
					t.Fatalf("%s: %+v, %v", top, summary, err)
				}
				manifest, _ := os.ReadFile(caller.Records.Manifest) // Some jobs have none.
				return describe(t, filepath.Join(from.dir, top)) + describe(t, filepath.Join(to.dir, top)) + strings.Join(slices.Sorted(strings.Lines(string(manifest))), "")
			}
			if got, want := outcome(name+" as job", true), outcome(name+" as user", false); got != want {
				t.Errorf("the job has left\n%s\nand the user\n%s", got, want)
			}
		})
	}
}

// attempts makes requests with a credential, and wants each to be refused.
type attempts struct {
	t      *testing.T
	server *servedDir
	with   auth.Credentials
	// local has files to send, and takes what is fetched.
	local string
}

func (a attempts) refused(what string, err error) {
	a.t.Helper()
	if !errors.Is(err, job.ErrRefused) {
		a.t.Errorf("%s: %v", what, err)
	}
}

func (a attempts) run(j run.Job, list string) error {
	_, err := newRunner().Run(a.t.Context(), j, run.Caller{Credentials: a.with, List: strings.NewReader(list)})
	return err
}

func (a attempts) fetch(j run.Job, path, list string) error {
	j.Sources, j.Dest, j.Selected = []run.Location{a.server.at(path)}, run.Location{Path: a.local + "/fetched/"}, list != ""
	return a.run(j, list)
}

func (a attempts) send(j run.Job, name, to string) error {
	j.Sources, j.Dest = []run.Location{{Path: a.local + "/" + name}}, a.server.at(to)
	return a.run(j, "")
}

func (a attempts) list(j run.Job, path string) error {
	j.Sources = []run.Location{a.server.at(path)}
	return newRunner().List(a.t.Context(), j, run.Caller{Credentials: a.with}, func(job.Entry) error { return nil })
}

// wantNoOtherKind tries the requests that no job makes, at a path of the job's.
func (a attempts) wantNoOtherKind(path string) {
	a.t.Helper()
	r, ctx, c := newRunner(), a.t.Context(), run.Caller{Credentials: a.with}
	j := run.Job{Sources: []run.Location{a.server.at(path)}, Recursive: true}
	for _, op := range []job.FileOperation{job.RemoveFiles, job.MakeDirs, job.CountFiles} {
		_, err := r.OperateOnFiles(ctx, j, c, job.FileRequest{Operation: op}, func(job.FileEvent) error { return nil })
		a.refused("an operation on files", err)
	}
	a.refused("sum", r.Sum(ctx, j, c, "md5", func(job.Entry) error { return nil }))
	a.refused("clean", r.Clean(ctx, j, c, func(job.Entry) error { return nil }))
	a.refused("set rm", r.OperateOnSets(ctx, j, c, job.RemoveSets, func(job.SetEvent) error { return nil }))
	_, err := r.IssueCredential(ctx, j, c, run.AtSource, "job2", time.Hour)
	a.refused("a further credential", err)
	token, err := auth.ParseToken(a.with.Tokens[0])
	check.Must(a.t, err)
	j.Sources[0], _ = a.server.overFTP(a.t, path)
	a.refused("FTP", r.List(ctx, j, run.Caller{Credentials: auth.Credentials{Password: token.FTPPassword()}}, func(job.Entry) error { return nil }))
}

func TestASourceCredentialOpensNothingBeyondItsPaths(t *testing.T) {
	t.Parallel()
	s, local := serveDir(t), t.TempDir()
	plant(t, s.dir, sourceFiles...)
	plant(t, local, "file=x")
	before := describe(t, s.dir)
	holding := func(j run.Job, path, list string) attempts {
		j.Sources, j.Dest, j.Selected = []run.Location{s.at(path)}, run.Location{Path: local + "/"}, list != ""
		return attempts{t, s, credentialOf(t, j, callerOf(s.owner, s.owner), run.AtSource, list), local}
	}
	whole := run.Job{Recursive: true}

	a := holding(whole, "run", "")
	check.Must(t, a.fetch(whole, "./run//sub/", ""))
	for _, path := range []string{"", ".", "private", "runner", "latest", "run/../private", "run/out/", "run/out/.", "run/out/key", "run/sub/../out/key", "*/key", "run/o*/key"} {
		a.refused("fetching "+path, a.fetch(whole, path, ""))
		a.refused("listing "+path, a.list(whole, path))
	}
	check.Must(t, a.fetch(whole, "run/out", "")) // It comes as a symlink.
	a.refused("following", a.fetch(run.Job{Recursive: true, Follow: true}, "run", ""))
	a.refused("a set", a.fetch(run.Job{Sets: true, Base: "."}, "run/a", ""))
	a.refused("writing", a.send(run.Job{}, "file", "run/"))
	a.refused("draining", a.fetch(run.Job{Recursive: true, RemoveSourceFiles: true}, "run", ""))
	_ = a.fetch(run.Job{}, "run", "out/key\n") // The key fails alone.
	a.wantNoOtherKind("run")

	a = holding(run.Job{}, "run", "sub\n")
	check.Must(t, a.fetch(run.Job{}, "run", "./sub\n"))
	a.refused("another list", a.fetch(run.Job{}, "run", "a\n"))
	a.refused("a longer list", a.fetch(run.Job{}, "run", "sub\nout/key\n"))
	a.refused("the list elsewhere", a.fetch(run.Job{}, "run/out", "sub\n"))
	a.refused("a listed directory without -r", a.fetch(whole, "run", "sub\n"))
	a.refused("no list", a.fetch(whole, "run", ""))
	a.refused("an unlisted file", a.fetch(run.Job{}, "run/a", ""))
	a.refused("unlisted names", a.list(whole, "run"))
	_ = holding(run.Job{RemoveSourceFiles: true}, "run", "sub/b\n").fetch(run.Job{}, "run", "out/key\n")
	a = holding(run.Job{}, "*", "")
	a.refused("entering a directory without -r", a.fetch(whole, "private", ""))
	a.refused("a file in a directory without -r", a.fetch(run.Job{}, "private/key", ""))
	a.refused("reading through a named symlink", a.fetch(run.Job{Follow: true}, "link", ""))
	a = holding(run.Job{Sets: true}, "set/all.visit", "")
	a.refused("a file beside a set", a.fetch(run.Job{}, "set/other", ""))
	a.refused("another base", a.fetch(run.Job{Sets: true, Base: "."}, "set/all.visit", ""))

	if fetched := describe(t, local); strings.Contains(fetched, "secret") || describe(t, s.dir) != before {
		t.Errorf("it has fetched\n%s\nand left\n%s", fetched, describe(t, s.dir))
	}
}

func TestASourceCredentialReadsNothingThatItsJobExcludes(t *testing.T) {
	t.Parallel()
	s, local := serveDir(t), t.TempDir()
	plant(t, s.dir, "run/a=a", "run/sub/b=b", "run/sub/key=secret", "run/private/c=secret", "run/d.tmp=secret")
	for mode, top := range map[job.Mode]string{job.Copy: "/run", job.Sync: ""} {
		rules := []job.Rule{{Pattern: top + "/sub/key"}, {Pattern: "private/"}, {Pattern: "*.tmp"}}
		own := run.Job{Mode: mode, Recursive: true, Rules: rules, Sources: []run.Location{s.at("run")}, Dest: run.Location{Path: local + "/"}}
		a := attempts{t, s, credentialOf(t, own, callerOf(s.owner, s.owner), run.AtSource, ""), local}
		with := func(rules ...job.Rule) run.Job { return run.Job{Mode: mode, Recursive: true, Rules: rules} }
		check.Must(t, a.fetch(own, "run", ""))
		check.Must(t, a.fetch(with(append([]job.Rule{{Pattern: "a"}}, rules...)...), "run", ""))
		check.Must(t, a.fetch(run.Job{}, "run/sub/b", ""))

		a.refused("no rules", a.fetch(with(), "run", ""))
		a.refused("fewer rules", a.fetch(with(rules[1:]...), "run", ""))
		a.refused("an earlier inclusion", a.fetch(with(append([]job.Rule{{Include: true, Pattern: "*"}}, rules...)...), "run", ""))
		a.refused("a rule at the other end", a.fetch(with(rules[0], rules[1], job.Rule{Pattern: "*.tmp", Side: job.DestSide}), "run", ""))
		a.refused("another top", a.fetch(run.Job{Mode: job.Sync, Rules: rules}, "run/sub", ""))
		a.refused("an excluded directory", a.fetch(own, "run/private/.", ""))
		a.refused("a list", a.fetch(run.Job{}, "run", "d.tmp\n"))
		for _, file := range []string{"run/sub/key", "run/private/c", "run/d.tmp"} {
			a.refused(file, a.fetch(run.Job{}, file, ""))
		}
		a.refused("a whole path", a.fetch(run.Job{Relative: true, Rules: rules}, "run/private/c", ""))
	}
	if fetched := describe(t, local); strings.Contains(fetched, "secret") {
		t.Errorf("it has fetched\n%s", fetched)
	}
}

func TestADestinationCredentialOpensNothingBeyondItsPaths(t *testing.T) {
	t.Parallel()
	s, local := serveDir(t), t.TempDir()
	plant(t, s.dir, destFiles...)
	plant(t, local, "file=x", "dir/file=x", "links/file->private")
	before := describe(t, s.dir)
	holding := func(j run.Job, name, to string) attempts {
		j.Sources, j.Dest = []run.Location{{Path: local + "/" + name}}, s.at(to)
		return attempts{t, s, credentialOf(t, j, callerOf(s.owner, s.owner), run.AtDest, ""), local}
	}
	sync := run.Job{Mode: job.Sync}

	a := holding(sync, "dir", "old")
	for _, path := range []string{"", "private", "older", "via", "old/../private", "old/out2/"} {
		a.refused("writing "+path, a.send(sync, "dir", path))
		a.refused("comparing "+path, a.send(run.Job{Mode: job.Sync, DryRun: true}, "dir", path))
		a.refused("listing "+path, a.list(run.Job{}, path))
	}
	a.refused("fetching", a.fetch(run.Job{}, "old/a", ""))
	a.refused("verifying", a.send(run.Job{Mode: job.Verify}, "dir", "old"))
	a.refused("deleting", a.send(run.Job{Mode: job.Sync, Delete: true}, "dir", "old"))
	a.refused("backups", a.send(run.Job{Mode: job.Sync, BackupDir: "../private"}, "dir", "old"))
	a.refused("an earlier copy", a.send(run.Job{Mode: job.Sync, LinkDest: []string{"/private"}}, "dir", "old"))
	a.refused("following", a.list(run.Job{Recursive: true, Follow: true}, "old"))
	a.wantNoOtherKind("old")

	a = holding(run.Job{}, "file", "old/")
	a.refused("another name", a.send(run.Job{Recursive: true}, "dir", "old/"))
	a.refused("the whole directory", a.send(sync, "dir", "old/"))
	a.refused("a rename", a.send(run.Job{}, "file", "old/a"))

	// A symlink in the destination's place would lead the next attempt elsewhere.
	if err := holding(run.Job{}, "file", "new").send(run.Job{}, "links/file", "new"); !errors.Is(err, job.ErrPartial) {
		t.Errorf("a symlink for a file: %v", err)
	}
	a = holding(run.Job{}, "links/file", "new")
	check.Must(t, a.send(run.Job{}, "links/file", "new"))
	if err := a.send(run.Job{}, "file", "new/"); err == nil {
		t.Error("it has written through its own symlink")
	}
	check.Must(t, os.Remove(filepath.Join(s.dir, "new")))
	if after := describe(t, s.dir); after != before {
		t.Errorf("it has left\n%s", after)
	}
}

func TestATreeCredentialStaysInItsTree(t *testing.T) {
	t.Parallel()
	s, local := serveDir(t), t.TempDir()
	plant(t, s.dir, destFiles...)
	plant(t, local, "dir/all.visit=0.vtk\n", "dir/0.vtk=0")
	token, err := newRunner().IssueTreeCredential(t.Context(), s.at("old"), run.Caller{Credentials: s.owner}, access.Read|access.Write, "plan", time.Hour)
	check.Must(t, err)
	a, sync := attempts{t, s, auth.Credentials{Tokens: []string{token}}, local}, run.Job{Mode: job.Sync, BackupDir: "kept"}
	check.Must(t, a.send(sync, "dir", "old/new"))
	check.Must(t, a.send(run.Job{Mode: job.Verify}, "dir", "old/new"))
	check.Must(t, a.fetch(run.Job{Sets: true, Base: "old"}, "old/new/all.visit", ""))
	for _, path := range []string{"", "private", "old/out2/"} {
		a.refused("writing "+path, a.send(sync, "dir", path))
		a.refused("fetching "+path, a.fetch(sync, path, ""))
	}
	a.refused("a base outside", a.fetch(run.Job{Sets: true, Base: "."}, "old/new/all.visit", ""))
	a.refused("backups outside", a.send(run.Job{Mode: job.Sync, BackupDir: "../kept"}, "dir", "old"))
	a.refused("deleting", a.send(run.Job{Mode: job.Sync, Delete: true}, "dir", "old"))
}

func TestAJobsCredentialFindsAnOverlapAsTheUsersLoginDoes(t *testing.T) {
	t.Parallel()
	s := serveDir(t)
	plant(t, s.dir, sourceFiles...)
	before := describe(t, s.dir)
	overFTP, password := s.overFTP(t, "run/sub")
	for _, source := range []run.Location{s.at("run/sub"), overFTP} {
		j := run.Job{Mode: job.Sync, Delete: true, Sources: []run.Location{source}, Dest: s.at("run")}
		atSource := password
		if !source.IsForeign() {
			atSource = credentialOf(t, j, callerOf(s.owner, s.owner), run.AtSource, "")
		}
		_, err := newRunner().Run(t.Context(), j, callerOf(atSource, credentialOf(t, j, callerOf(atSource, s.owner), run.AtDest, "")))
		check.Error(t, err, job.ErrUsage, "one lies inside the other")
	}
	if after := describe(t, s.dir); !strings.Contains(after, "/run/sub/b=") || !strings.Contains(after, "/run/a=") {
		t.Errorf("it has left\n%s\nof\n%s", after, before)
	}
}
