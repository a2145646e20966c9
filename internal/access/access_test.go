package access

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"haul/internal/job"
)

var site = View{{Name: "data", Dir: "/d", Rights: AllRights}, {Name: "pub", Dir: "/p", Rights: Read}}

func TestAPathLiesInAMountByWholeElements(t *testing.T) {
	for path, want := range map[string]string{"data": "", "data/": "", "./data//x/": "x/", "data/../pub": "../pub"} {
		if m, inside, err := site.Find(path, Write); err != nil || m.Name != "data" || inside != want {
			t.Errorf("%q is %q in %+v, %v", path, inside, m, err)
		}
	}
	for _, path := range []string{"", "datax", "dat", "../data", "Data", "pub/x"} {
		if _, _, err := site.Find(path, Write); !errors.Is(err, job.ErrRefused) {
			t.Errorf("%q: %v", path, err)
		}
	}
}

func TestNarrowingNeverWidens(t *testing.T) {
	for dir, want := range map[string]View{
		"":         {{Name: "data", Dir: "/d", Rights: Write}, {Name: "pub", Dir: "/p"}},
		"data/a/b": {{Name: "data/a/b", Dir: "/d", Within: "a/b", Rights: Write}},
		"datax":    nil,
	} {
		if got := site.Narrow(dir, Write); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v", dir, got)
		}
	}
	if names, ok := site.Narrow("data/a/b", Read).Above("data/"); !ok || !slices.Equal(names, []string{"a"}) {
		t.Errorf("the way there shows %q", names)
	}
}

func TestPeersAreAddressesNetworksAndNames(t *testing.T) {
	peers := Peers{"192.0.2.7", "198.51.100.0/24", "[2001:db8::1]", "localhost"}
	for text, want := range map[string]bool{
		"192.0.2.7": true, "::ffff:192.0.2.7": true, "198.51.100.9": true, "2001:db8::1": true, "127.0.0.1": true,
		"192.0.2.8": false, "127.0.0.2": false,
	} {
		if peers.Allow(t.Context(), netip.MustParseAddr(text)) != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}
