package silo

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"haul/fileset/internal/format"
)

// inline is a driver in which the name of a text is the text.
type inline map[string][]int64

func (inline) chars(_, name string) ([]byte, error)   { return []byte(name), nil }
func (v inline) ints(_, name string) ([]int64, error) { return slices.Clone(v[name]), nil }

func emitAll(rootName string, vars inline, work *budget, objects ...multiblock) (info format.Info, refs []format.Ref, err error) {
	m := newMaster(&format.Root{Name: rootName, Emit: func(ref format.Ref) error {
		refs = append(refs, ref)
		return nil
	}}, vars, work)
	for i, o := range objects {
		o.path = fmt.Sprintf("/%04d", i)
		if err := m.add(o); err != nil {
			return info, nil, err
		}
	}
	info, err = m.emit("silo")
	return info, refs, err
}

func TestOverlinkAndOwnName(t *testing.T) {
	info, got, err := emitAll("OvlTop.silo", nil, newBudget(0), multiblock{count: 2, list: "run/d0.silo:/m;/abs:/m"})
	want := []format.Ref{
		{Name: "run/d0.silo", Fallbacks: []string{"../run/d0.silo"}, Piece: format.Auto},
		{Name: "/abs", Piece: format.Auto},
	}
	if err != nil || info.NameMatters || !reflect.DeepEqual(got, want) {
		t.Errorf("Overlink: %+v, %+v, %v", info, got, err)
	}
	info, got, err = emitAll("a.silo", nil, newBudget(0), multiblock{count: 1, list: "./a.silo:/m"})
	if want := []format.Ref{{Name: "./a.silo", Piece: format.Auto}}; err != nil || !info.NameMatters || !reflect.DeepEqual(got, want) {
		t.Errorf("own name: %+v, %+v, %v", info, got, err)
	}
}

func TestLimits(t *testing.T) {
	vars := inline{"one": {0}}
	for want, o := range map[string]multiblock{
		"counts 2147483648 blocks": {count: 1 << 31, fileScheme: "|%d|n"},
		"counts -1 blocks":         {count: -1, fileScheme: "|%d|n"},
		"name of 4097 bytes":       {count: 1, list: strings.Repeat("a", format.MaxName+1) + ":m"},
		"2 empty blocks":           {count: 3, fileScheme: "|%d|n", emptyList: "one", emptyCount: 2},
		"holds a NUL":              {count: 1, fileScheme: "|a%c|n"},
	} {
		if _, _, err := emitAll("", vars, newBudget(0), o); !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v; want an error with %q", err, want)
		}
	}
	if err := (&arrays{size: format.MaxValue}).grow(1); !errors.Is(err, format.ErrBad) {
		t.Errorf("arrays past the limit: %v", err)
	}
}

func TestTotalWorkIsBounded(t *testing.T) {
	const count, steps = 10_000, 5_000_000
	var same, distinct []multiblock
	for i := range 500 {
		same = append(same, multiblock{count: count, fileScheme: "|f%d|n", blockScheme: fmt.Sprintf("/v%d", i)})
		distinct = append(distinct, multiblock{count: count, fileScheme: fmt.Sprintf("|f%%d|n*0+%d", i)})
	}
	if _, refs, err := emitAll("", nil, &budget{steps}, same...); err != nil || len(refs) != count {
		t.Errorf("one scheme, repeated: %d files, %v", len(refs), err)
	}
	if _, _, err := emitAll("", nil, &budget{steps}, distinct...); !errors.Is(err, format.ErrBad) {
		t.Errorf("many schemes: %v", err)
	}
}

// Objects that share a scheme skip each other's blocks, which must lose none.
func TestSharedSchemeGivesTheUnion(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		vars := inline{}
		var objects []multiblock
		var want, got []string
		for i := range 4 {
			o := multiblock{count: random.Int64N(12), fileScheme: "|f%d|n/2", emptyList: fmt.Sprint(i), emptyCount: random.Int64N(14)}
			for range o.emptyCount {
				vars[o.emptyList] = append(vars[o.emptyList], random.Int64N(14)-1)
			}
			for n := range o.count {
				if name := fmt.Sprint("f", n/2); !slices.Contains(vars[o.emptyList], n) && !slices.Contains(want, name) {
					want = append(want, name)
				}
			}
			objects = append(objects, o)
		}
		_, refs, err := emitAll("", vars, newBudget(0), objects...)
		for _, ref := range refs {
			got = append(got, ref.Name)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("%+v with %v: %q, %v; want %q", objects, vars, got, err, want)
		}
	}
}
