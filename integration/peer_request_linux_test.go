package integration

import (
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/wire"
)

func TestClientTakesOnlyWhatItAskedFor(t *testing.T) {
	t.Parallel()
	chosen := filepath.Join(tempDir(t), "list")
	write(t, chosen, []byte("wanted\n"))
	oneFile := framed(t,
		&wire.Message{Begin: &wire.Begin{Origins: []job.Origin{{}}}},
		&wire.Message{List: &wire.List{Entries: []wire.Listed{{Entry: peerFile(".profile")}}, Final: true}})
	for name, c := range map[string]struct {
		reply   []byte
		command []string
	}{
		"another name":           {oneFile, []string{"cp"}},
		"a tree for a file":      {senderFrames(t, peerFile(".profile")), []string{"cp"}},
		"the destination itself": {senderFrames(t, peerFile(".profile")), []string{"cp", "-r"}},
		"an excluded name":       {senderFrames(t, peerFile(".profile")), []string{"sync", "--exclude", ".profile"}},
		"a name not chosen":      {senderFrames(t, peerFile(".profile")), []string{"sync", "--files-from", chosen}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dest := tempDir(t)
			write(t, filepath.Join(dest, ".profile"), []byte("the user's own"))
			before := snapshot(t, dest, false)
			url, launch := mockServer{reply: c.reply}.start(t)
			run(t, launch, append(c.command, url+"wanted", dest+"/")...).want(5, "not asked for")
			wantSnapshot(t, snapshot(t, dest, false), before)
		})
	}
}

func TestNoRequestChangesAReadOnlyServer(t *testing.T) {
	t.Parallel()
	served := tempDir(t)
	write(t, filepath.Join(served, "kept"), []byte("kept"))
	write(t, filepath.Join(served, "extra"), []byte("extra"))
	before := snapshot(t, served, true)
	s := serve(t, direct, served, "--read-only")
	for _, c := range []struct {
		mode           job.Mode
		dest           string
		delete, dryRun bool
		code           job.Code
		cause          string
	}{
		{job.Copy, ".", false, false, job.ErrRefused, "read-only"},
		{job.Sync, "new", true, false, job.ErrRefused, "read-only"},
		{job.Sync, ".", true, true, job.ErrRefused, "read-only"},
		{job.Verify, ".", false, false, "", ""},
		{job.Verify, "new", false, false, "", ""},
		{job.Verify, ".", true, false, job.ErrFailed, "inconsistent"},
		{job.List, ".", false, false, job.ErrFailed, "no destination"},
		{job.List + 1, ".", false, false, job.ErrUsage, "does not know"},
	} {
		t.Logf("%+v", c)
		request := syncRequest(c.dest)
		request.Spec.Mode, request.Spec.Delete, request.Spec.DryRun = c.mode, c.delete, c.dryRun
		list := senderFrames(t, peerFile("kept"), peerDir("dir"), peerSymlink("link", "kept"))
		mockLogin(t, s).request(request).say(list).outcome().want(t, c.code, c.cause)
	}
	wantSnapshot(t, snapshot(t, served, true), before)
}

func TestServerTakesNoRequestWithoutTheWholeSecret(t *testing.T) {
	t.Parallel()
	served := tempDir(t)
	s := serve(t, direct, served)
	secret := helloFor(t, s).TokenSecret
	for _, offered := range [][]byte{nil, secret[:1], secret[:31], append(secret[:32:32], 0), make([]byte, 32)} {
		hello, request := helloFor(t, s), syncRequest(".")
		hello.TokenSecret = offered
		flight := framed(t, &wire.Message{Hello: hello}, &wire.Message{Request: &request})
		newMockClient(t, s).say(flight).say(senderFrames(t, peerFile("planted"))).outcome().want(t, job.ErrRefused, "login refused")
	}
	newMockClient(t, s).request(syncRequest(".")).outcome().want(t, job.ErrFailed, "no login")
	wantContents(t, tempDir(t), served)
}
