package client_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"haul/client"
)

func TestACallerCanNameTheTypeOfEachField(t *testing.T) {
	var named []reflect.Type
	for _, value := range []any{
		client.Options{}, client.ReplicateOptions{}, client.Credentials{}, client.SSHOptions{}, client.Shard{}, client.Rule{}, client.Preserve{}, client.Delta(0),
		client.Event{}, client.EventType(0), client.Progress{}, client.Summary{}, client.Limit(""), client.PathShare{}, client.Error{}, client.Code(""),
		client.Entry{}, client.Kind(0), client.Time{}, client.Extra{}, client.Principal{}, client.Attr{}, client.ACLEntry{}, client.Leftover(0),
		client.SetEvent{}, client.SetEventType(0), client.SetInfo{}, client.CopyReport{}, client.CopyState(""),
	} {
		named = append(named, reflect.TypeOf(value))
	}
	protocols := []string{"Entry.Part", "Entry.MissingMembers", "Entry.Witness", "Summary.Turn"}
	for _, outer := range named {
		if outer.Kind() != reflect.Struct {
			continue
		}
		for field := range outer.Fields() {
			inner, name := field.Type, outer.Name()+"."+field.Name
			for inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice {
				inner = inner.Elem()
			}
			if field.IsExported() && strings.HasPrefix(inner.PkgPath(), "haul/") && !slices.Contains(named, inner) && !slices.Contains(protocols, name) {
				t.Errorf("%s is a %v", name, inner)
			}
		}
	}
}
