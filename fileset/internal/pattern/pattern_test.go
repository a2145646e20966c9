package pattern

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestPrintfAgreesWithFmt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		conversion := "%" + []string{"", "0"}[random.IntN(2)] + []string{"", "1", "6", "40"}[random.IntN(4)] + "d"
		n := int64(random.Uint64()) >> random.IntN(64)
		names, err := ParsePrintf("5%d \xff%" + conversion + ".%s")
		if want := "5%d \xff%" + fmt.Sprintf(conversion, n) + ".%s"; err != nil || names.Name(n) != want {
			t.Fatalf("%s of %d: %q, %v", conversion, n, names.Name(n), err)
		}
	}
}
