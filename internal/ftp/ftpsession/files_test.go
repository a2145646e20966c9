package ftpsession

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/ftp/ftpwire"
	"haul/internal/lab/check"
)

func (c *client) facts(line string) map[string]ftpwire.Facts {
	c.t.Helper()
	byName := map[string]ftpwire.Facts{}
	for line := range strings.Lines(string(c.get(line))) {
		f, err := ftpwire.ParseFacts(strings.TrimSuffix(line, "\r\n"))
		check.Must(c.t, err)
		byName[f.Name] = f
	}
	return byName
}

func TestRemoveDirIsNotRecursive(t *testing.T) {
	s := newSite(t)
	c := s.login()
	for _, top := range []string{".", "/", "..", "d/.."} {
		c.do("RMD "+top, 550, "top of an export")
	}
	s.write("d/f", []byte("kept"))
	c.do("RMD d", 550, "not empty")
	c.do("DELE d", 550)
	c.do("RMD d/f", 550)
	c.refused("STOR d", 550, "directory")
	s.wantFile("d/f", []byte("kept"))

	s.cut(c, []byte("part"), "STOR d/f")
	check.Must(t, os.Remove(s.path("d/f")))
	c.do("RMD d", 250) // though the cut upload lay in it
	s.wantNames()
}

func TestNoPathLeadsOut(t *testing.T) {
	s := newSite(t)
	s.write("other/secret", []byte("secret"))
	s.write("own/f", []byte("own"))
	for name, target := range map[string]string{"up": "../other", "absolute": s.path("other"), "file": "../other/secret", "new": "../other/new", "inner": "f"} {
		check.Must(t, os.Symlink(target, s.path("own/"+name)))
	}
	before, err := os.Stat(s.path("other/secret"))
	check.Must(t, err)
	s.template.View[0].Within = "own"
	c := s.login()
	for _, path := range []string{"../other/secret", "up/secret", "absolute/secret", "up/new", "file", "new"} {
		for _, verb := range []string{"RETR", "STOR", "APPE", "ESTO A 0", "ERET P 0 1", "LIST", "NLST", "MLSD", "SIZE", "MDTM", "MLST", "CWD", "CKSM MD5 0 -1", "MFMT 20010101000000", "SITE CHMOD 777", "MKD", "RMD"} {
			c.refused(verb+" "+path, 550)
		}
		if strings.Contains(path, "/") {
			c.do("DELE "+path, 550)
			c.do("RNFR "+path, 550)
			c.do("RNFR f", 350)
			c.do("RNTO "+path, 550)
		}
	}
	c.refused("MLSD up", 550, "leads out")
	wantBytes(t, c.get("RETR inner"), []byte("own"))
	if listed := c.facts("MLSD"); listed["inner"].Size != 3 || listed["file"].Type != ftpwire.TypeSymlink {
		t.Fatalf("the listing is %+v", listed)
	}
	c.do("DELE file", 250)
	s.wantFile("other/secret", []byte("secret"))
	entries, _ := os.ReadDir(s.path("other"))
	if after, _ := os.Stat(s.path("other/secret")); len(entries) != 1 || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
		t.Fatalf("the other directory has changed: %v, %v", entries, after)
	}
}

func TestRightsOfEachMount(t *testing.T) {
	s := newSite(t)
	s.write("a/f", []byte("a"))
	s.write("c/f", []byte("c"))
	s.template.View = access.View{
		{Name: "read", Dir: s.path("a"), Rights: access.Read},
		{Name: "deep/drop", Dir: s.dir, Within: "b", Rights: access.Write},
		{Name: "all", Dir: s.path("c"), Rights: access.AllRights},
	}
	c := s.login()
	wantBytes(t, c.get("NLST"), []byte("all\r\ndeep\r\nread\r\n"))
	if listed := c.facts("MLSD /deep"); len(listed) != 1 || listed["drop"].Type != ftpwire.TypeDir {
		t.Fatalf("the listing is %+v", listed)
	}
	for _, verb := range []string{"STOR", "APPE", "ESTO A 0", "DELE", "MKD", "RMD", "RNFR", "MFMT 20010101000000", "SITE CHMOD 777"} {
		c.refused(verb+" /read/f", 550, "read-only")
		c.refused(verb+" /f", 550, "no export")
	}
	c.do("CWD /deep/drop", 250)
	c.put([]byte("b"), "STOR f")
	for _, verb := range []string{"RETR", "ERET P 0 1", "LIST", "NLST", "MLSD", "SIZE", "MDTM", "MLST", "CKSM MD5 0 -1", "DELE", "RNFR"} {
		c.refused(verb+" f", 550, "may not")
	}
	c.do("RNFR /all/f", 350)
	c.do("RNTO f", 553, "another export")
	c.do("RNFR /all", 550, "top of an export")
	for _, name := range []string{"a", "b", "c"} {
		s.wantFile(name+"/f", []byte(name))
	}
}

func TestNamesStayNames(t *testing.T) {
	s := newSite(t)
	c := s.login()
	names := []string{" spaces  ", "*", "-a", `a"b;c=d; e`, "größe", "\xe9\xff"}
	for _, name := range names {
		c.put([]byte(name), "STOR "+name)
		wantBytes(t, c.get("RETR "+strings.ReplaceAll(name, "\xff", "\xff\xff")), []byte(name))
	}
	s.wantNames(names...)
	wantBytes(t, c.get("NLST -a"), []byte(strings.Join(names, "\r\n")+"\r\n"))
	wantBytes(t, c.get("NLST ./-a"), []byte("-a\r\n"))
	wantBytes(t, c.get("NLST gr*"), []byte("größe\r\n"))
	if listed := c.facts("MLSD"); slices.ContainsFunc(names, func(name string) bool { return listed[name].Size != int64(len(name)) }) {
		t.Fatalf("the listing is %+v", listed)
	}

	s.write("d/x\r\ntype=file;size=1; forged", nil)
	check.Must(t, os.Symlink("y\nforged", s.path("d/link")))
	for _, verb := range []string{"LIST", "NLST", "MLSD"} {
		if got := string(c.get(verb + " d")); strings.Count(got, "\n") != 2 || strings.Count(got, "\r") != 2 {
			t.Fatalf("%s gave %q", verb, got)
		}
	}
	c.do("MKD e\r250 \"f", 257, `"/e?250 ""f"`)
	c.do("MLST e\r250 \"f", 250, " /e?250")
	c.do("DELE \r250 \x1b[0m", 550, "?250 ?[0m")
}

func TestListings(t *testing.T) {
	s := newSite(t)
	s.write("d/huge", nil)
	check.Must(t, os.Truncate(s.path("d/huge"), 1_234_567_890_123))
	check.Must(t, syscall.Mkfifo(s.path("d/pipe"), 0o600))
	check.Must(t, os.Symlink("..", s.path("d/loop")))
	c := s.login()
	c.do("MFMT 20010203040506 d/huge", 213)
	c.do("SITE CHMOD 6750 d/huge", 200, "0750")
	if info, err := os.Stat(s.path("d/huge")); err != nil || info.Mode() != 0o750 || !info.ModTime().Equal(time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)) {
		t.Fatalf("the file is %+v, %v", info, err)
	}
	c.do("MDTM d/huge", 213, "20010203040506")
	wantBytes(t, c.get("LIST -la d/huge"), []byte("-rwxr-x--- 1 haul haul 1234567890123 Feb  3  2001 huge\r\n"))
	wantBytes(t, c.get("NLST d"), []byte("d/huge\r\nd/loop\r\n"))
	c.do("OPTS MLST Size;type;color;", 200, "MLST OPTS type;size;")
	c.do("FEAT", 211, "MLST type*;size*;modify;")
	wantBytes(t, c.get("MLSD d"), []byte("type=file;size=1234567890123; huge\r\ntype=OS.unix=slink:..; loop\r\n"))
	c.refused("RETR d/pipe", 550, "pipe")
	c.refused("STOR d/pipe", 550, "pipe")
	c.refused("MLSD d/huge", 501)

	const many = 3000 // more than one read of the directory, and one buffer
	for i := range many {
		s.write(fmt.Sprintf("many/%040d", i), nil)
	}
	if listed := c.facts("MLSD many"); len(listed) != many {
		t.Fatalf("%d of %d names were listed", len(listed), many)
	}
}

func TestStagedFilesCannotBeNamed(t *testing.T) {
	s := newSite(t)
	s.login().begin("STOR f")
	entries, err := os.ReadDir(s.dir)
	check.Must(t, err)
	c := s.login()
	wantBytes(t, c.get("LIST"), nil)
	for _, verb := range []string{"RETR", "STOR", "APPE", "DELE", "RNFR", "SITE CHMOD 777"} {
		c.refused(verb+" "+entries[0].Name(), 550, "unfinished")
	}
}
