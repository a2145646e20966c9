package ftp

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

// Dest is a storage.WriteFS: a tree on a server that a job writes or compares.
type Dest struct {
	client *Client
	spec   *job.Spec
	// originals may be nil.
	originals storage.Originals

	// top is the directory on the server. renamed, if set, is the name that the job's one file takes there.
	top, renamed       string
	topExists, madeTop bool
	// wholeTop says that most of the top's files will be looked at.
	wholeTop bool

	// catalog is what the job knows of the tree. The listings that dirs fetches fill it, and each change updates it.
	catalog    catalog
	dirs       *dirCache
	resumer    *resumer
	trials     *trials
	room       *room
	topChecker *topChecker
	heartbeat  *heartbeat
	metadata   metadata

	// hidesSizes says that the server has not answered SIZE for a file that it has just taken.
	hidesSizes atomic.Bool
	// uploads counts the calls of Upload that run.
	uploads atomic.Int32
}

// OpenDest implements storage.Backend. FTP has nothing that only a privileged job may do.
func (c *Client) OpenDest(_ context.Context, spec *job.Spec, _ bool) (storage.WriteFS, error) {
	d := &Dest{client: c, spec: spec}
	d.dirs = &dirCache{dest: d, client: c}
	d.resumer = &resumer{dest: d, client: c, byDir: make(map[string][]leftover)}
	d.trials = &trials{dest: d, client: c}
	d.room = &room{dest: d, claims: make(map[*reservation]bool)}
	d.topChecker = &topChecker{dest: d, client: c}
	d.heartbeat = newHeartbeat(d)
	return d, nil
}

// UseOriginals implements storage.OriginalsUser. Without it, the roots of sets are read back from the server.
func (d *Dest) UseOriginals(originals storage.Originals) { d.originals = originals }

// Close releases the destination, after its job has ended.
func (d *Dest) Close() {
	d.heartbeat.close()
	d.topChecker.close()
	d.catalog.close()
}

// Caps says that the destination streams.
func (d *Dest) Caps() storage.Caps { return d.client.caps(d.spec) }

// Optional has what a server can do without haul.
func (d *Dest) Optional() storage.Optional {
	return storage.Optional{
		Resumer: d.resumer, Prober: d.trials, Refresher: d.dirs, TopChecker: d.topChecker,
		Marker: &marker{d, d.client}, Swapper: d, Locker: &locker{d, d.client}, Originals: d.originals, Itemizer: d,
	}
}

// Begin finds or makes the destination directory.
func (d *Dest) Begin(ctx context.Context, origins []job.Origin, notice func(path, text string)) (err error) {
	d.resumer.notice = notice
	d.top = d.client.absolute(d.spec.Dest)
	d.wholeTop = d.spec.TopName(0, origins[0].Dir) == "." && !d.spec.Selected && d.spec.Sets == nil
	if err := d.client.checkName(d.top); err != nil {
		return err
	}
	entry, err := d.client.ask(ctx, "CWD "+d.top)
	last := d.spec.Dest[strings.LastIndexByte(d.spec.Dest, '/')+1:]
	if err == nil && !entry.ok() && len(origins) == 1 && !origins[0].Dir && !slices.Contains([]string{"", ".", ".."}, last) {
		d.top, d.renamed = path.Dir(d.top), path.Base(d.top)
		entry, err = d.client.ask(ctx, "CWD "+d.top)
	}
	if err == nil && d.spec.FromStream && d.renamed == "" {
		return storage.StreamNeedsName(d.client.URL + d.top)
	}
	d.topExists = entry.ok()
	if err == nil && !d.topExists && d.spec.NeedsParent && d.lacksParent(ctx) {
		return d.spec.NoParent(d.renamed != "")
	}
	if err == nil && !d.topExists {
		err = d.makeTop(ctx, entry)
	}
	if err == nil && d.topExists {
		err = d.client.confusions.checkOperand(ctx, d.top)
	}
	if err != nil {
		return d.client.userError(d.top, "reach the destination", err)
	}
	d.heartbeat.start(ctx)
	return nil
}

// lacksParent reports whether the directory above the destination is missing, given that the top is.
func (d *Dest) lacksParent(ctx context.Context) bool {
	if d.renamed != "" {
		return true
	}
	entry, err := d.client.ask(ctx, "CWD "+path.Dir(d.top))
	return err == nil && !entry.ok() // The next command meets an error too, and reports it.
}

func (d *Dest) makeTop(ctx context.Context, entry reply) error {
	mayMake := d.spec.Writes() && !d.spec.NamesOnly
	if n, _ := d.client.stat(ctx, d.top); n != nil && n.Kind == job.File {
		return &job.Error{Code: job.ErrUsage, Path: d.client.URL + d.top, Cause: "the destination is not a directory", Remedy: "name a directory"}
	} else if !mayMake && isNotExist(entry) {
		return nil
	} else if !mayMake {
		return entry
	}
	commands := []string{"MKD " + d.top, "CWD " + d.top}
	for dir := path.Dir(d.top); dir != "/"; dir = path.Dir(dir) {
		if entry, err := d.client.ask(ctx, "CWD "+dir); err != nil {
			return err
		} else if entry.ok() {
			break
		}
		commands = slices.Insert(commands, 0, "MKD "+dir)
	}
	replies, err := d.client.exchange(ctx, commands...)
	if err != nil {
		return err
	}
	d.topExists = replies[len(replies)-1].ok()
	if d.topExists {
		d.madeTop = replies[len(replies)-2].ok()
		return nil
	}
	refusal := replies[slices.IndexFunc(replies, func(r reply) bool { return !r.ok() })]
	return &job.Error{Code: job.ErrRefused, Path: d.client.URL + d.top, Cause: "cannot make the destination: " + refusal.Error(),
		Remedy: "check the path, which begins at the server's top, and what the login may do there"}
}

// split returns the directory of a job's path, and the name that it has there.
func (d *Dest) split(at string) (dir, name string) {
	dir, name = job.Split(at)
	if d.renamed != "" && name != "." && name != asideName(d.renamed) && !isStagingName(name) {
		name = d.renamed
	}
	return dir, name
}

func (d *Dest) locate(at string) string {
	dir, name := d.split(at)
	return path.Join(d.top, dir, name)
}

// Stat describes what is at a path, or returns nil if nothing is.
func (d *Dest) Stat(ctx context.Context, at string) (*storage.Info, error) {
	n, err := d.dirs.find(ctx, at)
	if n == nil || err != nil {
		return nil, err
	}
	if n.Kind == job.Dir && !d.spec.Writes() && !d.spec.NamesOnly {
		// The job looks up many directories at once, and then their files in turn. A job that writes has FindLeftovers read them.
		_, _ = d.dirs.load(ctx, at) // The lookups of its files meet the same error.
	}
	item := n.info(at)
	if n.Resolved {
		item.Target = relativeWithin(d.top, d.locate(at), item.Target)
	}
	return item, nil
}

// Open sends no command.
func (d *Dest) Open(ctx context.Context, old *storage.Info) (storage.Reader, error) {
	return d.client.newReader(ctx, d.locate(old.Path), old)
}

// List leaves out the names of staged files, and of old versions that have been set aside.
func (d *Dest) List(ctx context.Context, dir string, each func(name string) error) error {
	if _, err := d.dirs.load(ctx, dir); err != nil {
		return err
	}
	err := d.catalog.each(dir, func(n *node) error {
		if isStagingName(n.name()) || strings.HasPrefix(n.name(), asidePrefix) {
			return nil
		}
		return each(n.name())
	})
	if flaw, flawed := d.dirs.flaws.Load(dir); flawed && err == nil {
		return flaw.(error)
	}
	return err
}

// Mkdir makes e a directory that the job can write to, in place of old, which may be nil.
func (d *Dest) Mkdir(ctx context.Context, e *job.Entry, old *storage.Info) (made bool, err error) {
	file := d.locate(e.Path)
	if e.Path == "." {
		mode, err := d.shieldDir(ctx, e, ftpwire.Unknown)
		if err != nil {
			return false, err
		} else if mode != ftpwire.Unknown {
			d.metadata.topWithholds.Store(^mode)
		}
	}
	if old != nil && old.Kind == job.Dir {
		return false, d.reuseDir(ctx, e, old)
	}
	if err := d.trials.checkNewNameNow(ctx, e.Path, job.Dir); err != nil {
		return false, err
	}
	if old != nil {
		if err := d.Remove(ctx, e.Path, old.Kind); err != nil {
			return false, err
		}
	}
	replies, err := d.client.exchange(ctx, "MKD "+file, "CWD "+file)
	if err == nil && !replies[0].ok() && !replies[1].ok() {
		err = replies[0]
	}
	if err != nil {
		return false, d.client.userError(file, "make the directory", err)
	}
	mode, err := d.shieldDir(ctx, e, ftpwire.Unknown)
	if err != nil {
		return false, err
	}
	made = replies[0].ok()
	if made {
		d.catalog.markComplete(e.Path)
	}
	dir, name := d.split(e.Path)
	d.catalog.put(dir, &node{Name: []byte(name), Kind: job.Dir, Mode: mode, Origin: []byte(e.Path)})
	d.topChecker.note(e.Path)
	return made, nil
}

// reuseDir readies a directory that the server has already.
func (d *Dest) reuseDir(ctx context.Context, e *job.Entry, old *storage.Info) error {
	at := e.Path
	if at == "." {
		return d.makeWritable(ctx, at, old)
	}
	if err := d.trials.checkExisting(ctx, at, job.Dir); err != nil {
		return err
	}
	dir, name := d.split(at)
	n, err := d.catalog.get(dir, name)
	if n == nil || err != nil {
		return err
	}
	if err := d.makeWritable(ctx, at, old); err != nil {
		return err
	}
	if n.Mode != ftpwire.Unknown && uint32(n.Mode)&^e.Mode&(storage.GroupBits|storage.OtherBits) != 0 {
		n.Mode, err = d.shieldDir(ctx, e, n.Mode)
	}
	n.Origin = []byte(at)
	d.catalog.put(dir, n)
	return err
}

var errStagingName = errors.New("haul keeps this name for its own unfinished files at the destination; rename it")

// Remove removes a file, or a directory that is empty. What is gone already has been removed.
func (d *Dest) Remove(_ context.Context, at string, kind job.Kind) error {
	ctx := d.client.cleanupCtx
	file, command := d.locate(at), "DELE "
	if err := d.trials.checkExisting(ctx, at, kind); err != nil {
		return err
	}
	if kind == job.Dir {
		command = "RMD "
		d.resumer.dropLeftovers(ctx, at, func(l leftover) bool { return l.old || d.spec.NamesOnly })
	}
	replies, err := d.client.exchange(ctx, command+file)
	if err == nil && !replies[0].ok() {
		if _, lookErr := d.client.lstat(ctx, file); !isNotExist(replies[0]) || !isNotExist(lookErr) {
			err = replies[0]
		}
	}
	if err == nil {
		d.catalog.remove(d.split(at))
	}
	return d.client.userError(file, "delete it", err)
}
