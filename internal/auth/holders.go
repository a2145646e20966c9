package auth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

const (
	userStateVersion = 1
	// RetiredDir, in a state directory, holds the records of the tokens whose users were removed.
	RetiredDir = "retired-tokens"
	// UsersDir, in a state directory, holds each node's list of its users.
	UsersDir = "users"
)

// Holder identifies the user for whom a token was made. It distinguishes that user from a later one of the same name.
type Holder struct {
	// UID is that of the user's account, and 0 if they have none of their own, or it is unknown.
	UID uint32 `json:"uid,omitempty"`
	// Gone says that the token's user was removed, and that its record is still there.
	Gone bool `json:"gone,omitempty"`
}

// Is reports whether a token that was made for h belongs to the present user of that name.
func (h Holder) Is(present Holder) bool {
	return !h.Gone && (h.UID == 0 || present.UID == 0 || h.UID == present.UID)
}

// Node names one server among those that share a state directory.
func Node(settingsFile string) string {
	host, _ := os.Hostname() // A host without a name is one node too.
	return digest(host + "\x00" + settingsFile)[:16]
}

// userState is what a node stores about its users, so that it notices a removal that happened while it was stopped.
// Each node has its own, because nodes that share a state directory may have different users.
type userState struct {
	Version int      `json:"version"`
	Users   []string `json:"users"`
	// Tokens maps a record's name to the token's holder, where the record itself does not state it.
	Tokens map[string]Holder `json:"tokens,omitempty"`
	// Removed is what UserTracker.Removed returns.
	Removed map[string]Holder `json:"removed,omitempty"`
}

// UserTracker notices when users are removed from a site, and retires their tokens. It is not safe for concurrent use.
type UserTracker struct {
	// Members is nil unless the site admits groups. It returns the holders of those names that are still users through a
	// group. Update asks it about the users whose own tables have been removed.
	Members func(names []string) map[string]Holder

	stateDir, node string
	// known is the state as of the last Update, and saved is its text on disk.
	known *userState
	saved string
}

// NewUserTracker returns the tracker of a node.
func NewUserTracker(stateDir, node string) *UserTracker {
	return &UserTracker{stateDir: stateDir, node: node}
}

func (t *UserTracker) file() string { return filepath.Join(t.stateDir, UsersDir, t.node+".json") }

// Update takes the users that the settings name now. It retires, for all nodes, the tokens of the users whom this node
// had and no longer has. It returns the retired records, and the holders of those remaining tokens whose records state
// none. Both results are valid even with an error, which says what could not be read or stored.
func (t *UserTracker) Update(users map[string]Holder) (retired []*Issued, holders map[string]Holder, err error) {
	if t.known == nil {
		t.known, err = t.load()
	}
	store, errOpen := OpenTokenStore(t.stateDir)
	if errOpen != nil {
		return nil, t.known.Tokens, errors.Join(err, errOpen)
	}
	defer store.Dir.Close()
	records, errList := store.List()
	next := &userState{Version: userStateVersion, Users: slices.Sorted(maps.Keys(users)), Tokens: make(map[string]Holder)}
	if errList != nil { // What could not be read keeps its holder.
		maps.Copy(next.Tokens, t.known.Tokens)
	}
	members := t.formerUsersInGroups(users)
	next.Removed = t.withRemoved(users, members)
	for _, record := range records {
		holder, hasHolder := t.known.Tokens[record.Name]
		present, isUser := users[record.User]
		_, wasUser := slices.BinarySearch(t.known.Users, record.User)
		member, isMember := members[record.User]
		bound := Holder{UID: cmp.Or(record.UID, holder.UID), Gone: holder.Gone}
		switch {
		case !isUser && wasUser && isMember && bound.Is(member):
			if record.UID == 0 {
				next.Tokens[record.Name] = cmp.Or(bound, member)
			}
		case !isUser && !wasUser && t.Members != nil && bound.UID != 0 && !bound.Gone:
			// It is a member's. Each login checks the membership, which may only seem to have ended, or may come back.
			if hasHolder {
				next.Tokens[record.Name] = holder
			}
		case !isUser && (wasUser || record.Node == t.node):
			errRetire := t.retire(store, record)
			if errRetire != nil {
				next.Tokens[record.Name] = Holder{Gone: true}
			}
			retired, err = append(retired, record), errors.Join(err, errRetire)
		case hasHolder && holder != Holder{}:
			next.Tokens[record.Name] = holder
		case isUser && record.UID == 0 && present.UID != 0:
			next.Tokens[record.Name] = present
		case !isUser && record.Node == "":
			// An earlier version made it. Its user may be another node's, so only this node refuses it.
			next.Tokens[record.Name] = Holder{Gone: true}
		}
	}
	t.known = next
	return retired, next.Tokens, errors.Join(err, errList, t.save())
}

// withRemoved returns the removals that are not forgotten, and those that users shows.
func (t *UserTracker) withRemoved(users, members map[string]Holder) map[string]Holder {
	removed := make(map[string]Holder)
	maps.Copy(removed, t.known.Removed)
	for _, name := range t.known.Users {
		if _, isUser := users[name]; !isUser && !removed[name].Gone {
			member, isMember := members[name]
			removed[name] = Holder{UID: member.UID, Gone: !isMember}
		}
	}
	return removed
}

// Removed returns the users whom Update has found to be removed since ForgetRemoved was last called, also before a crash.
// Each is Gone, unless a group still admits an account of that name. The tracker may be nil.
func (t *UserTracker) Removed() map[string]Holder {
	if t == nil || t.known == nil {
		return nil
	}
	return t.known.Removed
}

// ForgetRemoved notes that the removed users' derived tokens are gone. The tracker may be nil.
func (t *UserTracker) ForgetRemoved() error {
	if len(t.Removed()) == 0 {
		return nil
	}
	t.known.Removed = nil
	return t.save()
}

// formerUsersInGroups returns the holders of those who are no longer among users, but whom a group admits.
func (t *UserTracker) formerUsersInGroups(users map[string]Holder) map[string]Holder {
	removed := slices.DeleteFunc(slices.Clone(t.known.Users), func(name string) bool {
		_, isUser := users[name]
		return isUser
	})
	if t.Members == nil || len(removed) == 0 {
		return nil
	}
	return t.Members(removed)
}

// retire moves a record into RetiredDir, from where an operator can restore it.
func (t *UserTracker) retire(store TokenStore, record *Issued) error {
	dir, name := filepath.Join(t.stateDir, RetiredDir), record.Name+issuedSuffix
	err := MakeDir(dir)
	if err == nil {
		err = os.Rename(filepath.Join(store.Dir.Name(), name), filepath.Join(dir, name))
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) { // Another node may have been first.
		err = syncDir(store.Dir.Name())
	}
	if err != nil {
		return fileError(dir, "cannot retire the token "+record.ID(), err, "revoke it with `haul token revoke`")
	}
	return nil
}

// load reads the stored state. It returns an empty one if the file is missing or cannot be read.
func (t *UserTracker) load() (*userState, error) {
	text, err := os.ReadFile(t.file())
	known := new(userState)
	if errors.Is(err, fs.ErrNotExist) {
		return known, nil
	}
	if err == nil {
		err = json.Unmarshal(text, known)
	}
	if err == nil && known.Version != userStateVersion {
		err = fmt.Errorf("its version, %d, is unknown", known.Version)
	}
	if err != nil {
		return new(userState), fileError(t.file(), "cannot read which users this server had", err, "check with `haul token ls` that no removed user has a token")
	}
	slices.Sort(known.Users)
	t.saved = string(text)
	return known, nil
}

func (t *UserTracker) save() error {
	text, err := json.Marshal(t.known)
	if err != nil || string(text) == t.saved {
		return err
	}
	err = writeDurably(t.file(), text, os.Rename)
	if err != nil {
		return fileError(t.file(), "cannot note which users this server has", err, "give the server a writable state directory")
	}
	t.saved = string(text)
	return nil
}
