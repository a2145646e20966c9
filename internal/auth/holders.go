package auth

import (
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
	rosterVersion = 1
	// RetiredDir, in a state directory, has the records of the tokens whose users were removed.
	RetiredDir = "retired-tokens"
	// RosterDir, in a state directory, has what each node remembers of its users.
	RosterDir = "users"
)

// Holder tells one user from a later one of the same name.
type Holder struct {
	// UID is that of the user's account, and 0 if they have none of their own, or it is unknown.
	UID uint32 `json:"uid,omitempty"`
	// Gone says that the token's user was removed, and that its record is still there.
	Gone bool `json:"gone,omitempty"`
}

// Is reports whether a token that was made for h is the present user's.
func (h Holder) Is(present Holder) bool {
	return !h.Gone && (h.UID == 0 || present.UID == 0 || h.UID == present.UID)
}

// Node names one server among those that share a state directory.
func Node(settingsFile string) string {
	host, _ := os.Hostname() // A host without a name is one node too.
	return digest(host + "\x00" + settingsFile)[:16]
}

// roster is what a node remembers of its users, so that it notices a removal that happened while it was stopped.
// Each node has its own, because a user whom one node has never had may be another's.
type roster struct {
	Version int      `json:"version"`
	Users   []string `json:"users"`
	// Tokens has the holders that records do not state, by the records' names.
	Tokens map[string]Holder `json:"tokens,omitempty"`
}

// Roll keeps a site's tokens in step with its users. One goroutine uses it at a time.
type Roll struct {
	stateDir, node string
	// known is the roster as of the last Update, and saved its text on disk.
	known *roster
	saved string
}

// NewRoll returns the roll of a node.
func NewRoll(stateDir, node string) *Roll { return &Roll{stateDir: stateDir, node: node} }

func (r *Roll) file() string { return filepath.Join(r.stateDir, RosterDir, r.node+".json") }

// Update takes the users that the settings name now. It retires, for all nodes, the tokens of those whom
// this node has had and has no more. It returns those records, and the holders that the remaining ones
// do not state. Both are good even with an error, which says what could not be read or stored.
func (r *Roll) Update(users map[string]Holder) (retired []*Issued, holders map[string]Holder, err error) {
	if r.known == nil {
		r.known, err = r.load()
	}
	ledger, errOpen := OpenLedger(r.stateDir)
	if errOpen != nil {
		return nil, r.known.Tokens, errors.Join(err, errOpen)
	}
	defer ledger.Dir.Close()
	records, errList := ledger.List()
	next := &roster{Version: rosterVersion, Users: slices.Sorted(maps.Keys(users)), Tokens: make(map[string]Holder)}
	if errList != nil { // What could not be read keeps its holder.
		maps.Copy(next.Tokens, r.known.Tokens)
	}
	for _, record := range records {
		holder, noted := r.known.Tokens[record.Name]
		present, stays := users[record.User]
		_, had := slices.BinarySearch(r.known.Users, record.User)
		switch {
		case !stays && (had || record.Node == r.node):
			errRetire := r.retire(ledger, record)
			if errRetire != nil {
				next.Tokens[record.Name] = Holder{Gone: true}
			}
			retired, err = append(retired, record), errors.Join(err, errRetire)
		case noted && holder != Holder{}:
			next.Tokens[record.Name] = holder
		case stays && record.UID == 0 && present.UID != 0:
			next.Tokens[record.Name] = present
		case !stays && record.Node == "":
			// An earlier version made it. Its user may be another node's, so only this node refuses it.
			next.Tokens[record.Name] = Holder{Gone: true}
		}
	}
	r.known = next
	return retired, next.Tokens, errors.Join(err, errList, r.save())
}

// retire moves a record aside, from where an operator can bring it back.
func (r *Roll) retire(ledger Ledger, record *Issued) error {
	dir, name := filepath.Join(r.stateDir, RetiredDir), record.Name+issuedSuffix
	err := makeDir(dir)
	if err == nil {
		err = os.Rename(filepath.Join(ledger.Dir.Name(), name), filepath.Join(dir, name))
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) { // Another node may have been first.
		err = syncDir(ledger.Dir.Name())
	}
	if err != nil {
		return fileError(dir, "cannot retire the token "+record.ID(), err, "revoke it with `haul token revoke`")
	}
	return nil
}

// load returns an empty roster if there is none that it can read.
func (r *Roll) load() (*roster, error) {
	text, err := os.ReadFile(r.file())
	known := new(roster)
	if errors.Is(err, fs.ErrNotExist) {
		return known, nil
	}
	if err == nil {
		err = json.Unmarshal(text, known)
	}
	if err == nil && known.Version != rosterVersion {
		err = fmt.Errorf("its version, %d, is unknown", known.Version)
	}
	if err != nil {
		return new(roster), fileError(r.file(), "cannot read which users this server had", err, "check with `haul token ls` that no removed user has a token")
	}
	slices.Sort(known.Users)
	r.saved = string(text)
	return known, nil
}

func (r *Roll) save() error {
	text, err := json.Marshal(r.known)
	if err != nil || string(text) == r.saved {
		return err
	}
	err = replaceFile(r.file(), text)
	if err != nil {
		return fileError(r.file(), "cannot note which users this server has", err, "give the server a writable state directory")
	}
	r.saved = string(text)
	return nil
}

// replaceFile gives file these contents, whole and durably.
func replaceFile(file string, data []byte) error {
	dir := filepath.Dir(file)
	if err := makeDir(dir); err != nil {
		return err
	}
	temp, err := os.CreateTemp(dir, ".haul-new-")
	if err != nil {
		return err
	}
	err = fill(temp, data)
	if err == nil {
		err = os.Rename(temp.Name(), file)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return err
	}
	return syncDir(dir)
}
