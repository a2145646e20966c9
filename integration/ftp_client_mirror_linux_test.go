package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// foreignTree returns how many files it has written.
func foreignTree(t *testing.T, top string, large int) int64 {
	names := []string{"plain", ".hidden", " leading", "trailing ", "-rf", "a -> b", "star*", "q?[x]{a,b}", "semi; colon=1", "100%41", "a\tb\"",
		"20200101000000 x", "Jan  1  2020 f", "Case", "case", "d [1]*/in", "deep/er/still/leaf"}
	for i := range 12 {
		names = append(names, fmt.Sprintf("many/%02d", i))
	}
	for i, name := range names {
		write(t, filepath.Join(top, name), randomBytes(byte(i), 1+i*i*i))
	}
	write(t, filepath.Join(top, "empty"), nil)
	write(t, filepath.Join(top, "large"), randomBytes(99, large))
	must(t, os.Mkdir(filepath.Join(top, "hollow"), 0o755))
	return int64(len(names)) + 2
}

func TestFTPClientMirrorsATree(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "globus vsftpd-tls haul-tls pure-ftpd-tls proftpd-tls", func(t *testing.T, f *foreign, r route) {
		source, dest, from, to := f.ends(r)
		files := foreignTree(t, source, 4<<20+1)
		for _, name := range f.refusedNames {
			must(t, os.Rename(filepath.Join(source, name), filepath.Join(source, fmt.Sprintf("%x", name))))
		}
		must(t, os.Chmod(filepath.Join(source, "plain"), 0o640))
		f.settle(source)
		first := f.run("sync", from, to).want(0)
		wantContents(t, source, dest)
		if first.Files != files || first.BytesSent != first.Bytes || first.Verified != f.hasChecksum || first.Durable != (r == pull) || first.Transport != f.scheme {
			t.Errorf("the summary of %d files is %+v", files, first.line)
		}
		if told := strings.Contains(fmt.Sprint(first.ofType("notice")), "has no checksums"); told == f.hasChecksum {
			t.Errorf("the notices are %+v", first.ofType("notice"))
		}
		if logins, _ := f.tally(); logins > 8 {
			t.Errorf("it logged in %d times", logins)
		}
		want, _ := os.Stat(filepath.Join(source, "plain"))
		got, _ := os.Stat(filepath.Join(dest, "plain"))
		if got.ModTime().Unix() != want.ModTime().Unix() || (r == pull || f.hasChecksum) && got.Mode() != want.Mode() {
			t.Errorf("a file has %v and %v, want %v and %v", got.Mode(), got.ModTime(), want.Mode(), want.ModTime())
		}
		if again := f.run("sync", from, to).want(0); again.Files != 0 || again.Skipped != files {
			t.Errorf("a rerun: %+v", again.line)
		}

		// A second is less than a listing of vsftpd's shows.
		write(t, filepath.Join(source, "plain"), []byte("?"))
		must(t, os.Chtimes(filepath.Join(source, "plain"), time.Time{}, want.ModTime().Add(time.Second)))
		must(t, os.RemoveAll(filepath.Join(source, "deep")))
		write(t, filepath.Join(source, "deep"), []byte("was a directory"))
		must(t, os.Remove(filepath.Join(source, "case")))
		write(t, filepath.Join(source, "case/inside"), []byte("was a file"))
		must(t, os.Remove(filepath.Join(source, ".hidden")))
		f.settle(source)
		before := snapshot(t, dest, true)
		dry := f.run("sync", from, to, "--delete", "--dry-run").want(0)
		wantSnapshot(t, snapshot(t, dest, true), before)
		if changed := f.run("sync", from, to, "--delete").want(0); changed.Files != 3 || changed.Deleted != 2 || dry.Files != 3 || dry.Deleted != 2 {
			t.Errorf("after changes: %+v, and in a dry run %+v", changed.line, dry.line)
		}
		wantContents(t, source, dest)
		if equal := f.run("verify", from, to).want(0); !equal.Verified {
			t.Errorf("a verification: %+v", equal.line)
		}

		damaged := filepath.Join(dest, "large")
		info, _ := os.Stat(damaged)
		data := randomBytes(99, int(info.Size()))
		data[len(data)-1]++
		write(t, damaged, data)
		must(t, os.Chtimes(damaged, time.Time{}, info.ModTime()))
		if differs := f.run("verify", from, to).want(7); differs.Differing != 1 {
			t.Errorf("a verification of one wrong byte: %+v", differs.line)
		}
		if mended := f.run("sync", from, to, "--checksum").want(0); mended.Files != 1 {
			t.Errorf("--checksum: %+v", mended.line)
		}
		wantContents(t, source, dest)
	})
}

func TestFTPClientUsesWhatGridFTPOffers(t *testing.T) {
	t.Parallel()
	f := foreignGlobus(t)
	files := int(foreignTree(t, f.near, 17<<20+1))
	f.settle(f.near)
	f.run("sync", f.near, f.url("")).want(0)
	if f.count("MODE E") == 0 || f.count("STOR") != files || f.count("EPSV")-f.count("MLSD") > files/2 {
		t.Errorf("%d files took %d MODE E, %d STOR and %d EPSV", files, f.count("MODE E"), f.count("STOR"), f.count("EPSV"))
	}
	f.run("cp", f.url("large"), f.near+"/back").want(0)
	if f.count("ERET P") < 2 || f.count("PORT")+f.count("EPRT") > 0 {
		t.Errorf("a large file took %d ERET and %d PORT", f.count("ERET P"), f.count("PORT")+f.count("EPRT"))
	}
	if tree := snapshot(t, f.near, false); tree["back"] != tree["large"] {
		t.Errorf("it came back as %s, want %s", tree["back"], tree["large"])
	}
}

func TestFTPClientDownloadsInRangesFromAPlainServer(t *testing.T) {
	t.Parallel()
	f := foreignVsftpd(t)
	write(t, filepath.Join(f.far, "large"), randomBytes(1, 17<<20))
	f.settle(f.far)
	f.run("sync", f.url(""), f.near).want(0)
	if f.count("RETR") != 2 || f.count("REST") != 1 || f.count("PORT")+f.count("EPRT") > 0 {
		t.Errorf("it took %d RETR and %d REST, or a PORT", f.count("RETR"), f.count("REST"))
	}
	wantContents(t, f.far, f.near)
}

func TestFTPClientSeesARewriteWithinASecond(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		f := foreignVsftpd(t)
		source, dest, from, to := f.ends(r)
		for _, text := range []string{"one", "two"} {
			write(t, filepath.Join(source, "file"), []byte(text))
			f.run("sync", from, to).want(0)
			wantContents(t, source, dest)
		}
	})
}

func TestFTPClientCopiesAndLists(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "globus vsftpd proftpd", func(t *testing.T, f *foreign, r route) {
		source, dest, from, to := f.ends(r)
		for _, name := range []string{"one", "two.tmp", "dir/three", "dir/sub/four", "other/five"} {
			write(t, filepath.Join(source, name), []byte(name))
		}
		f.settle(source)
		list := filepath.Join(tempDir(t), "list")
		write(t, list, []byte("dir/sub/four\nother\ngone\none\n"))
		f.run("cp", from+"one", to+"new/renamed").want(0)
		if again := f.run("cp", from+"one", to+"new/renamed").want(0); again.Skipped != 1 {
			t.Errorf("a rerun for one file: %+v", again.line)
		}
		f.run("cp", "-r", from+"one", from+"dir", to+"made/here", "--exclude", "sub").want(0)
		f.run("sync", from, to+"chosen", "--files-from", list).want(3, "gone", "--files-from")
		f.run("cp", from+"dir", to).want(2, "-r")
		f.run("sync", from+"one", to).want(2, "must be a directory")
		f.run("sync", from+"dir", to+"new/renamed").want(2, "not a directory")
		f.run("cp", from+"missing", to).want(6, "missing")
		if r == pull {
			f.run("cp", from+"o%6ee", to).want(6, "literally")
		}
		var got []string
		for name, description := range snapshot(t, dest, false) {
			if strings.Contains(description, "bytes") {
				got = append(got, name)
			}
		}
		want := []string{"chosen/dir/sub/four", "chosen/one", "chosen/other/five", "made/here/dir/three", "made/here/one", "new/renamed"}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("the destination has %q, want %q", got, want)
		}

		write(t, filepath.Join(dest, "new/renamed"), []byte("newer"))
		if kept := f.run("cp", "--update", from+"one", to+"new/renamed").want(0); kept.Skipped != 1 {
			t.Errorf("--update: %+v", kept.line)
		}
		must(t, os.Mkdir(filepath.Join(source, "unmounted"), 0o755))
		f.run("sync", "--delete", from+"unmounted", to+"made").want(2, "source is empty")

		var listed []string
		for _, entry := range f.run("ls", "-lr", f.url("")).want(0).ofType("entry") {
			listed = append(listed, entry.Path)
		}
		if tree := snapshot(t, f.far, false); len(listed) != len(tree)-1 || slices.ContainsFunc(listed, func(name string) bool { return tree[name] == "" }) {
			t.Errorf("ls shows %q of %q", listed, tree)
		}
	})
}

func TestFTPClientFailsWhatFTPCannotCarryAlone(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "globus vsftpd haul pure-ftpd proftpd", func(t *testing.T, f *foreign, r route) {
		source, dest, from, to := f.ends(r)
		write(t, filepath.Join(dest, "victim"), []byte("precious"))
		write(t, filepath.Join(source, "good"), []byte("good"))
		// Globus drops these bytes from a command, which would make each of them the victim.
		odd := []string{"victimé", "victim\xe9", "vic\x01tim"}
		for _, name := range odd {
			write(t, filepath.Join(source, name), []byte("odd"))
		}
		bad := []string{"x\nDELE victim", "y\rDELE victim", "telnet\xff\xf4"}
		if r == push {
			bad = append(bad, "z\r\nDELE victim")
		}
		for _, name := range bad {
			write(t, filepath.Join(source, name), []byte("bad"))
		}
		must(t, os.Link(filepath.Join(source, "good"), filepath.Join(source, "hard")))
		f.settle(source)
		if f.asciiOnly {
			bad, odd = append(bad, odd...), nil
		} else if slices.Contains(f.refusedNames, "a\tb\"") { // It takes no control characters.
			bad, odd = append(bad, odd[2]), odd[:2]
			if r == pull { // Nor does it list them.
				bad = bad[2:3]
			}
		}
		victim := snapshot(t, dest, false)["victim"]
		if got := f.run("sync", from, to).want(3, "line break"); got.Failed != int64(len(bad)) || got.Files != int64(2+len(odd)) {
			t.Errorf("the summary is %+v", got.line)
		}
		if tree := snapshot(t, dest, false); len(tree) != 4+len(odd) || tree["victim"] != victim || tree["good"] != tree["hard"] {
			t.Errorf("the destination has %q", tree)
		}
	})
}

func TestFTPClientAndSymlinks(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "globus vsftpd pure-ftpd", func(t *testing.T, f *foreign, r route) { // ProFTPD tells no text of a link to "..".
		source, dest, from, to := f.ends(r)
		write(t, filepath.Join(source, "dir/file"), []byte("data"))
		for link, target := range map[string]string{"to -> file": "dir/file", "to dir": "dir", "dir/loop": ".."} {
			must(t, os.Symlink(target, filepath.Join(source, link)))
		}
		f.settle(source)
		if r == pull {
			f.run("sync", from, to+"links").want(0)
			wantContents(t, source, filepath.Join(dest, "links"))
		} else {
			f.run("sync", from, to+"links").want(3, "cannot make a symlink", "-L")
		}
		// A symlink at the destination is replaced, and not written through.
		must(t, os.MkdirAll(filepath.Join(dest, "outside"), 0o755))
		must(t, os.MkdirAll(filepath.Join(dest, "followed"), 0o755))
		must(t, os.Symlink("../outside", filepath.Join(dest, "followed/dir")))
		f.settle(dest)
		if got := f.run("sync", "-L", from, to+"followed").want(3, "leads back"); got.Files != 3 || got.Failed != 2 {
			t.Errorf("with -L: %+v", got.line)
		}
		if tree := snapshot(t, dest, false); tree["outside/file"] != "" || tree["followed/to dir/file"] != snapshot(t, source, false)["dir/file"] {
			t.Errorf("the destination has %q", tree)
		}
	})
}

func TestFTPClientDeletesNothingForADirectoryThatItCannotRead(t *testing.T) {
	t.Parallel()
	eachForeign(t, "globus vsftpd haul pure-ftpd proftpd", func(t *testing.T, f *foreign) {
		for _, name := range []string{"closed/a", "unlistable/b", "shut/c", "secret", "open"} {
			write(t, filepath.Join(f.far, name), []byte(name))
		}
		f.settle(f.far)
		f.run("sync", f.url(""), f.near).want(0)
		before := snapshot(t, f.near, false)
		write(t, filepath.Join(f.far, "secret"), []byte("rewritten"))
		for name, mode := range map[string]os.FileMode{"closed": 0, "unlistable": 0o100, "shut": 0o400, "secret": 0} {
			must(t, os.Chmod(filepath.Join(f.far, name), mode))
		}
		if got := f.run("sync", "--delete", f.url(""), f.near).want(3); got.Failed != 4 {
			t.Errorf("the summary is %+v\n%s", got.line, got.stderr)
		}
		wantSnapshot(t, snapshot(t, f.near, false), before)
	})
}

func TestFTPClientKeepsRootsBehindTheirMembers(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "vsftpd", func(t *testing.T, f *foreign, r route) {
		source, dest, from, to := f.ends(r)
		var versions []*output
		for _, o := range []*output{newOutput(1, 3, false), newOutput(2, 4, false), newOutput(3, 2, true), newOutput(4, 2, true)} {
			versions = append([]*output{o}, versions...)
			o.save(t, source)
			w := watch(t, dest, versions...)
			f.settle(source)
			f.settle(dest)
			f.run("sync", "--delete", from, to).want(0)
			w.finish()
			wantContents(t, source, dest)
		}
		if r == push {
			if got := f.run("cp", "--set", from+"dump.root", to+"set/").want(0); got.Files != 3 {
				t.Errorf("--set: %+v", got.line)
			}
		}
	})
}
