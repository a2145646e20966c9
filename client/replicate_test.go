package client

import (
	"reflect"
	"testing"
)

func TestAPlansLoginKeepsTheCommandsCAFile(t *testing.T) {
	r := &replication{ReplicateOptions: ReplicateOptions{Credentials: Credentials{Password: "given", CAFile: "given.pem"}}}
	for _, c := range []struct{ planned, want Credentials }{
		{Credentials{}, r.Credentials},
		{Credentials{CAFile: "own.pem"}, Credentials{Password: "given", CAFile: "own.pem"}},
		{Credentials{PasswordFile: "p"}, Credentials{PasswordFile: "p", CAFile: "given.pem"}},
		{Credentials{CertFile: "c"}, Credentials{CertFile: "c", CAFile: "given.pem"}},
		{Credentials{CertFile: "c", CAFile: "own.pem"}, Credentials{CertFile: "c", CAFile: "own.pem"}},
	} {
		if got := r.credentials(c.planned); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v becomes %+v", c.planned, got)
		}
	}
}
