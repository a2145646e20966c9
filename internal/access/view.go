// Package access says what a login may reach and do, whichever protocol it speaks.
package access

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// Rights is a set of what may be done in a mount.
type Rights uint8

// The rights.
const (
	// Read lists, fetches and hashes.
	Read Rights = 1 << iota
	// Write makes and replaces files and directories.
	Write
	// Delete removes and renames them.
	Delete

	AllRights = Read | Write | Delete
)

var rightNames = []string{"read", "write", "delete"}

// ParseRights reads names that commas separate.
func ParseRights(text string) (rights Rights, err error) {
	for name := range strings.SplitSeq(text, ",") {
		i := slices.Index(rightNames, strings.ToLower(strings.TrimSpace(name)))
		if i < 0 {
			return 0, fmt.Errorf("%q is not one of %v", name, AllRights)
		}
		rights |= 1 << i
	}
	return rights, nil
}

func (r Rights) String() string {
	var names []string
	for i, name := range rightNames {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}

// Mount makes a directory of the server visible to a client under some path.
type Mount struct {
	// Name is the path that clients give for it, and empty for the top.
	Name string
	// Dir is the export's directory. Within, unless empty, is the part of it that the mount is confined to.
	Dir, Within string
	// Inner confines it further, to each of these in turn. Each is relative to the one before, and no symlink leads out of that.
	Inner  []string
	Rights Rights
	// Privileged lets clients set owners, setuid and setgid bits, and privileged attributes.
	Privileged bool
	// Unconfined makes the mount all that the server's account can reach, in place of Dir.
	Unconfined bool
	// StagingKey is set if Rights lack Read. It is the same for all logins with one token, and unknown to their clients.
	StagingKey []byte
	// Secrets are the server's own files, which do not exist in the mount. The process that opens it sets them.
	Secrets *posix.Secrets `cbor:"-"`
	// Lease, unless nil, can take away Rights, since it follows changes to the server's settings.
	Lease *Lease `cbor:"-"`

	// history, unless nil, outlives each opening of the mount.
	history *posix.History
	// guard, unless nil, says which symlinks the mount follows.
	guard *Guard
}

// View is all that a login sees. No mount lies in another.
type View []Mount

// Find returns the mount that a client's path lies in, and the path inside it. It fails unless the mount has the needed rights.
func (v View) Find(clientPath string, need Rights) (m *Mount, inside string, err error) {
	for i := range v {
		if inside, ok := below(clientPath, v[i].Name); ok {
			return &v[i], inside, v[i].allow(clientPath, need)
		}
	}
	remedy := "ask the server's operator for access"
	if len(v) > 0 {
		var names []string
		for _, m := range v {
			names = append(names, m.Name)
		}
		remedy = "name a path in " + strings.Join(names, ", ")
	}
	return nil, "", &job.Error{Code: job.ErrRefused, Path: clientPath, Cause: "this login has no export there", Remedy: remedy}
}

// below returns what follows the elements of dir in a path.
func below(clientPath, dir string) (rest string, ok bool) {
	rest = clientPath
	if dir == "" {
		return rest, true
	}
	for want := range strings.SplitSeq(dir, "/") {
		name := "."
		for (name == "." || name == "") && rest != "" {
			name, rest, _ = strings.Cut(rest, "/")
		}
		if name != want {
			return "", false
		}
	}
	return strings.TrimLeft(rest, "/"), true
}

func (m *Mount) allow(clientPath string, need Rights) error {
	lacking := need &^ m.Rights
	if lacking == 0 {
		return m.Lease.use(m, clientPath, need)
	}
	if m.Rights != Read {
		return &job.Error{Code: job.ErrRefused, Path: clientPath, Cause: fmt.Sprintf("this login may not %v there", lacking), Remedy: "ask the server's operator for that right"}
	}
	return &job.Error{Code: job.ErrRefused, Path: clientPath, Cause: "the server is read-only there, for this login", Remedy: "ask its operator for the right to write, or choose another place"}
}

// Above returns the names in a directory that exists only to lead to mounts, such as the list of exports.
func (v View) Above(clientPath string) (names []string, ok bool) {
	dir := path.Clean("/" + clientPath)[1:]
	for _, m := range v {
		if rest, ok := below(m.Name, dir); ok && rest != "" {
			name, _, _ := strings.Cut(rest, "/")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), len(names) > 0 || len(v) == 0 && dir == ""
}

// Narrow returns the part of the view that lies in a clean path, with no more than the given rights.
func (v View) Narrow(dir string, rights Rights) (narrowed View) {
	for _, m := range v {
		if rest, ok := below(dir, m.Name); ok {
			m.Name = dir
			m.confine(rest)
		} else if _, ok := below(m.Name, dir); !ok {
			continue
		}
		m.Rights &= rights
		narrowed = append(narrowed, m)
	}
	return narrowed
}

func (m *Mount) confine(dir string) {
	switch {
	case m.Within == "":
		m.Within = dir
	case dir != "":
		m.Inner = slices.Concat(m.Inner, []string{dir})
	}
}

// Hiding returns a copy of the view in whose mounts the server's own files do not exist.
func (v View) Hiding(secrets *posix.Secrets) View {
	v = slices.Clone(v)
	for i := range v {
		v[i].Secrets = secrets
	}
	return v
}

// WithHistory returns a copy of the view whose mounts keep what they find out about their storage from one opening to the next.
func (v View) WithHistory() View {
	v = slices.Clone(v)
	for i := range v {
		v[i].history = new(posix.History)
	}
	return v
}

// Open returns the mount's storage, which the caller closes. With create, a missing Within is made.
func (m *Mount) Open(ctx context.Context, create bool) (storage.Backend, error) {
	if m.Unconfined {
		export := posix.Local()
		export.ShareHistory(m.history)
		return export, nil
	}
	export, err := posix.OpenWithin(ctx, m.Dir, m.Within, create, m.Secrets)
	for i := 0; i < len(m.Inner) && err == nil; i++ {
		outer := export
		export, err = outer.Confine(ctx, m.Inner[i], create)
		outer.Close()
	}
	if err != nil {
		return nil, posix.ExplainExport(m.Name, err)
	}
	if m.guard != nil {
		export.RestrictLinks(func(inside string) bool { return m.guard.Follows(m.Outside(inside)) })
	}
	export.StageApart(m.StagingKey)
	export.ShareHistory(m.history)
	return export, nil
}

// Outside turns a path inside the mount into the path that clients give for it.
func (m *Mount) Outside(inside string) string {
	if m.Name == "" || path.IsAbs(inside) {
		return inside
	}
	return path.Join(m.Name, inside)
}

// Activity is one job or file operation, as the audit log and `haul status` show it.
type Activity struct {
	// Action is a word or two, such as "push" or "delete". Path is as the client gave it.
	Action, Path string
	// Receiving marks a job that stages files below Path. It evicts an earlier such job whose client has gone silent.
	Receiving bool
	// Moved, unless nil, returns the bytes that have been transferred so far. It must be safe for concurrent use.
	Moved func() int64 `cbor:"-"`
}

// Login is what a server grants to one connection.
type Login struct {
	View  View
	Peers Peers
	// Guard, unless nil, holds the login to the requests of one job. Only haul's own protocol admits such a login.
	Guard *Guard
	// Lease, unless nil, follows changes to View and Peers.
	Lease *Lease
	// Begin announces an activity. The caller calls end once, with its outcome.
	Begin func(context.Context, Activity) (end func(job.Summary, error))
	// Throttle, unless nil, waits until so many bytes of file data may move, in either direction.
	Throttle func(ctx context.Context, bytes int) error
}
