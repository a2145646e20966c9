package client

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

// fill gives each exported part of a value something that is not zero and that depends on its name.
func fill(name string, v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			fill(field.Name, value)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(name, v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(name, v.Index(0))
	case v.Kind() == reflect.String:
		v.SetString(name)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(len(name))<<8 + int64(name[0]))
	case v.CanUint():
		v.SetUint(uint64(len(name)))
	}
}

func filled[T any]() (value T) {
	fill("", reflect.ValueOf(&value).Elem())
	return value
}

func wantFilled[T any](t *testing.T, got T) {
	t.Helper()
	if want := filled[T](); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestEveryPublicFieldIsSet(t *testing.T) {
	eventsTo(func(e Event) { wantFilled(t, e) })(filled[job.Event]())
	check.Must(t, entriesTo(func(e Entry) error { wantFilled(t, e); return nil })(filled[job.Entry]()))
	check.Must(t, setEventsTo(func(e SetEvent) error { wantFilled(t, e); return nil })(filled[job.SetEvent]()))
	wantFilled(t, newCopyReport(filled[job.CopyReport]()))
	wantFilled(t, *newError(new(filled[job.Error]())).(*Error)) //nolint:errorlint // It must be the error itself.
}

// Packages server and perf return errors that have not been converted.
func TestACodeMatchesOnlyInternalErrorsOfItsKind(t *testing.T) {
	err := job.Usage("cause", "remedy")
	if !errors.Is(err, ErrUsage) || errors.Is(err, ErrFailed) {
		t.Errorf("is ErrUsage: %t, is ErrFailed: %t", errors.Is(err, ErrUsage), errors.Is(err, ErrFailed))
	}
}

// Each option is set alone, so that one which reaches another's field is noticed.
func TestEveryOptionReachesTheJob(t *testing.T) {
	forCaller := map[string]bool{"Credentials": true, "SSH": true, "OnEvent": true, "FilesFrom": true, "FailedList": true, "Manifest": true, "LogFile": true}
	for field := range reflect.TypeFor[Options]().Fields() {
		if forCaller[field.Name] {
			continue
		}
		var o Options
		fill(field.Name, reflect.ValueOf(&o).Elem().FieldByIndex(field.Index))
		j := o.job(job.Copy, Location{})
		for jobField, value := range reflect.ValueOf(j).Fields() {
			if value.IsZero() == (jobField.Name == field.Name) {
				t.Errorf("with only %s set, the job's %s is %v", field.Name, jobField.Name, value)
			}
		}
		if !reflect.ValueOf(j).FieldByName(field.Name).IsValid() {
			t.Errorf("a job has no %s", field.Name)
		}
	}
}

func TestNoPublicFieldHasAnInternalType(t *testing.T) {
	var visit func(name string, typ reflect.Type)
	visit = func(name string, typ reflect.Type) {
		switch {
		case strings.HasPrefix(typ.PkgPath(), "haul/internal/"):
			t.Errorf("%s is a %v", name, typ)
		case typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice:
			visit(name, typ.Elem())
		case typ.Kind() == reflect.Struct:
			for field := range typ.Fields() {
				visit(name+"."+field.Name, field.Type)
			}
		}
	}
	visit("", reflect.TypeFor[struct {
		Options Options
		Event   Event
		Entry   Entry
		Set     SetEvent
		Error   Error
		Plan    ReplicateOptions
		Copy    CopyReport
	}]())
}
