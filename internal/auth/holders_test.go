package auth

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/lab/check"
)

type users = map[string]Holder

// state is a state directory with one token, which is ann's.
type state struct {
	t     *testing.T
	dir   string
	store TokenStore
	token *Issued
	// members are those whom a group admits. It is nil for a site without groups.
	members users
}

func newState(t *testing.T, token Issued) *state {
	s := &state{t: t, dir: t.TempDir(), token: &token}
	identity, err := LoadKey(filepath.Join(s.dir, "key"))
	check.Must(t, err)
	s.store, err = OpenTokenStore(s.dir)
	check.Must(t, err)
	t.Cleanup(func() { s.store.Dir.Close() })
	token.User = "ann"
	_, err = s.store.Issue(identity, s.token)
	check.Must(t, err)
	return s
}

// start is a node's start with those users. It reports whether the node admits the token.
func (s *state) start(node string, all users) bool {
	tracker := NewUserTracker(s.dir, node)
	if s.members != nil {
		tracker.Members = func([]string) users { return s.members }
	}
	_, holders, err := tracker.Update(all)
	check.Must(s.t, err)
	_, err = s.store.Read(s.token.Name)
	ann, named := all["ann"]
	if !named {
		ann, named = s.members["ann"]
	}
	return named && !errors.Is(err, fs.ErrNotExist) && holders[s.token.Name].Is(ann) && Holder{UID: s.token.UID}.Is(ann)
}

func TestATokenLastsAsLongAsItsUser(t *testing.T) {
	type start struct {
		node  string
		users users
	}
	ann, newAnn, disabled, none := users{"ann": {UID: 1001}}, users{"ann": {UID: 1002}}, users{"ann": {}}, users{"bob": {UID: 1003}}
	current, released := Issued{UID: 1001, Node: "a"}, Issued{}
	for name, c := range map[string]struct {
		token  Issued
		starts []start
		admits bool
	}{
		"she stays":                           {current, []start{{"a", ann}, {"a", ann}}, true},
		"she stays through an upgrade":        {released, []start{{"a", ann}, {"a", ann}}, true},
		"her account is missing for a time":   {released, []start{{"a", ann}, {"a", disabled}, {"a", ann}}, true},
		"her account is mistyped for a time":  {released, []start{{"a", ann}, {"a", newAnn}, {"a", ann}}, true},
		"another node never had her":          {current, []start{{"b", none}, {"b", none}, {"a", ann}}, true},
		"another node is upgraded first":      {released, []start{{"b", none}, {"b", none}, {"a", ann}}, true},
		"another node hears of her late":      {current, []start{{"b", none}, {"b", ann}}, true},
		"she is removed":                      {released, []start{{"a", ann}, {"a", none}, {"a", ann}}, false},
		"she is removed before any start":     {current, []start{{"a", none}, {"a", ann}}, false},
		"she was removed before an upgrade":   {released, []start{{"a", none}, {"a", ann}, {"a", ann}}, false},
		"only another node sees her removed":  {current, []start{{"a", ann}, {"b", ann}, {"b", none}, {"a", ann}}, false},
		"she is replaced":                     {current, []start{{"a", newAnn}}, false},
		"she is replaced after an upgrade":    {released, []start{{"a", ann}, {"a", newAnn}}, false},
		"her account is deleted and made new": {released, []start{{"a", ann}, {"a", disabled}, {"a", newAnn}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, admits := newState(t, c.token), false
			for _, start := range c.starts {
				admits = s.start(start.node, start.users)
			}
			if admits != c.admits {
				t.Errorf("the token is admitted: %t", admits)
			}
		})
	}
}

func TestAMembersTokenOutlastsHerAbsence(t *testing.T) {
	type start struct{ tables, members users }
	ann, newAnn, none := users{"ann": {UID: 1001}}, users{"ann": {UID: 1002}}, users{}
	current, released := Issued{UID: 1001, Node: "a"}, Issued{}
	for name, c := range map[string]struct {
		token  Issued
		starts []start
		admits bool
	}{
		"she leaves and returns":              {current, []start{{none, ann}, {none, none}, {none, ann}}, true},
		"another takes her name":              {current, []start{{none, ann}, {none, newAnn}}, false},
		"a group replaces her table":          {current, []start{{ann, nil}, {none, ann}, {none, ann}}, true},
		"it does so after an upgrade":         {released, []start{{ann, nil}, {none, ann}, {none, none}, {none, ann}}, true},
		"it does so on a server without root": {Issued{Node: "a"}, []start{{users{"ann": {}}, nil}, {none, ann}, {none, ann}}, true},
		"it does so as the directory fails":   {current, []start{{ann, nil}, {none, users{"ann": {}}}, {none, ann}}, true},
		"her table goes before she joins":     {current, []start{{ann, none}, {none, none}, {none, ann}}, false},
		"the last group is removed":           {current, []start{{none, ann}, {none, nil}, {none, ann}}, false},
		"she was removed before an upgrade":   {released, []start{{none, ann}, {none, ann}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, admits := newState(t, c.token), false
			for _, start := range c.starts {
				s.members = start.members
				admits = s.start("a", start.tables)
			}
			if admits != c.admits {
				t.Errorf("the token is admitted: %t", admits)
			}
		})
	}
}

func TestARetiredTokenCanBeBroughtBack(t *testing.T) {
	s := newState(t, Issued{Node: "a"})
	s.start("a", users{})
	s.start("a", users{"ann": {}})
	name := s.token.Name + issuedSuffix
	check.Must(t, os.Rename(filepath.Join(s.dir, RetiredDir, name), filepath.Join(s.store.Dir.Name(), name)))
	if !s.start("a", users{"ann": {}}) {
		t.Error("it is still refused")
	}
}

func TestARemovalIsRememberedUntilItIsForgotten(t *testing.T) {
	dir := t.TempDir()
	check.Must(t, os.Mkdir(filepath.Join(dir, "tokens"), 0o700))
	restart := func(users map[string]Holder) *UserTracker {
		tracker := NewUserTracker(dir, "node")
		_, _, err := tracker.Update(users)
		check.Must(t, err)
		return tracker
	}
	ann := map[string]Holder{"ann": {UID: 1001}}
	restart(ann)
	restart(nil) // This server dies before its door has heard of the removal.
	tracker := restart(ann)
	if !tracker.Removed()["ann"].Gone {
		t.Fatal("a later ann would get the tokens that the first has derived")
	}
	check.Must(t, tracker.ForgetRemoved())
	if removed := restart(ann).Removed(); len(removed) > 0 {
		t.Errorf("it still has %v", removed)
	}
}
