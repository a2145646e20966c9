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
	userStateVersion = 1
	// RetiredDir, in a state directory, holds the records of the tokens whose users were removed.
	RetiredDir = "retired-tokens"
	// RosterDir, in a state directory, has what each node remembers of its users.
	RosterDir = "users"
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
}

// Roll keeps a site's tokens in step with its users. One goroutine uses it at a time.
type Roll struct {
	stateDir, node string
	// known is the state as of the last Update, and saved is its text on disk.
	known *userState
	saved string
}

// NewRoll returns the roll of a node.
func NewRoll(stateDir, node string) *Roll { return &Roll{stateDir: stateDir, node: node} }

func (r *Roll) file() string { return filepath.Join(r.stateDir, RosterDir, r.node+".json") }

// Update takes the users that the settings name now. It retires, for all nodes, the tokens of the users whom this node
// had and no longer has. It returns the retired records, and the holders of those remaining tokens whose records state
// none. Both results are valid even with an error, which says what could not be read or stored.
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
	next := &userState{Version: userStateVersion, Users: slices.Sorted(maps.Keys(users)), Tokens: make(map[string]Holder)}
	if errList != nil { // What could not be read keeps its holder.
		maps.Copy(next.Tokens, r.known.Tokens)
	}
	for _, record := range records {
		holder, hasHolder := r.known.Tokens[record.Name]
		present, isUser := users[record.User]
		_, wasUser := slices.BinarySearch(r.known.Users, record.User)
		switch {
		case !isUser && (wasUser || record.Node == r.node):
			errRetire := r.retire(ledger, record)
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
	r.known = next
	return retired, next.Tokens, errors.Join(err, errList, r.save())
}

// retire moves a record into RetiredDir, from where an operator can restore it.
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

// load reads the stored state. It returns an empty one if the file is missing or cannot be read.
func (r *Roll) load() (*userState, error) {
	text, err := os.ReadFile(r.file())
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
		return new(userState), fileError(r.file(), "cannot read which users this server had", err, "check with `haul token ls` that no removed user has a token")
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
	err = writeDurably(r.file(), text, os.Rename)
	if err != nil {
		return fileError(r.file(), "cannot note which users this server has", err, "give the server a writable state directory")
	}
	r.saved = string(text)
	return nil
}
