package udp

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func testKeys() keys { return laneKeys([32]byte{1}, "client", 7, [16]byte{2}) }

func TestOnlyTheLanesOwnKeyOpensAPacket(t *testing.T) {
	out := sealer{keys: testKeys()}
	packet := out.seal(nil, 0, []byte("header"), []byte("payload"))
	if bytes.Contains(packet, []byte("payload")) || bytes.Contains(packet, []byte("header")) {
		t.Errorf("the packet is %q", packet)
	}
	for name, other := range map[string]keys{
		"secret": laneKeys([32]byte{9}, "client", 7, [16]byte{2}), "direction": laneKeys([32]byte{1}, "server", 7, [16]byte{2}),
		"lane": laneKeys([32]byte{1}, "client", 9, [16]byte{2}), "salt": laneKeys([32]byte{1}, "client", 7, [16]byte{9}),
	} {
		if _, _, ok := (&opener{keys: other}).open(slices.Clone(packet)); ok {
			t.Errorf("it opens with another %s", name)
		}
	}
	in := opener{keys: testKeys()}
	for bit := range 8 * len(packet) {
		forged := slices.Clone(packet)
		forged[bit/8] ^= 1 << (bit % 8)
		if _, _, ok := in.open(forged); ok {
			t.Errorf("it opens with bit %d flipped", bit)
		}
	}
	if plain, control, ok := in.open(packet); !ok || control || string(plain) != "headerpayload" {
		t.Errorf("after the forgeries it opens as %q, %t, %t", plain, control, ok)
	}
}

func TestPacketsOpenOnceInAnyOrderAcrossEpochs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	out, in := sealer{keys: testKeys()}, opener{keys: testKeys()}
	var earlier [][]byte
	// Every fourth burst spans the end of an epoch. All packets between the bursts are lost.
	for burst := range uint64(16) {
		out.next = (burst+1)*epochLength/4 - 50
		var packets [][]byte
		for range 100 {
			packets = append(packets, out.seal(nil, 0, nil, []byte("text")))
		}
		random.Shuffle(len(packets), func(i, j int) { packets[i], packets[j] = packets[j], packets[i] })
		for _, packet := range packets {
			if plain, _, _ := in.open(slices.Clone(packet)); string(plain) != "text" {
				t.Fatalf("a packet of burst %d opens as %q", burst, plain)
			}
		}
		earlier = append(earlier, packets...)
		for _, packet := range earlier {
			if _, _, ok := in.open(slices.Clone(packet)); ok {
				t.Fatalf("after burst %d a replay opens", burst)
			}
		}
	}
}

func TestEachEpochHasItsOwnKey(t *testing.T) {
	k, seen := testKeys(), make(map[string]bool)
	for epoch := range uint64(4) {
		aead, _ := k.at(epoch * epochLength)
		seen[string(aead.Seal(nil, make([]byte, 12), nil, nil))] = true
	}
	if len(seen) != 4 {
		t.Errorf("four epochs have %d keys", len(seen))
	}
}

func TestAWindowIsASetOfTheLatestNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var w window
	seen, highest := make(map[uint64]bool), uint64(0)
	for range 100_000 {
		reach := []uint64{4, 4, 4, 100, 2 * windowSize}[random.IntN(5)]
		n := max(highest+random.Uint64N(reach), 2*reach/3) - 2*reach/3
		want := !seen[n] && n+windowSize > highest
		if w.isNew(n) != want {
			t.Fatalf("with %d the highest, %d counts as new: %t", highest, n, !want)
		}
		if want {
			w.add(n)
			seen[n], highest = true, max(highest, n)
		}
	}
}

func FuzzOpen(f *testing.F) {
	out := sealer{keys: testKeys()}
	genuine := [][]byte{out.seal(nil, 0, nil, []byte("data")), out.seal(nil, controlBit, nil, nil)}
	for _, packet := range genuine {
		f.Add(packet, uint32(0))
		f.Add(packet[1:], uint32(epochLength))
	}
	f.Fuzz(func(t *testing.T, packet []byte, highest uint32) {
		in := opener{keys: testKeys(), seen: window{highest: uint64(highest)}}
		before := in.seen
		_, _, ok := in.open(slices.Clone(packet))
		isGenuine := slices.ContainsFunc(genuine, func(p []byte) bool { return bytes.Equal(p, packet) })
		if ok && !isGenuine || !ok && in.seen != before || !ok && isGenuine && highest == 0 {
			t.Errorf("%x opens: %t", packet, ok)
		}
	})
}

func FuzzGreeting(f *testing.F) {
	key := [32]byte{1}
	genuine := greeting{kind: kindHello, value: [16]byte{2}, lane: 3, size: minPacket}
	f.Add(genuine.encode(key))
	f.Add(genuine.encode([32]byte{2}))
	f.Add([]byte{kindHello})
	f.Fuzz(func(t *testing.T, packet []byte) {
		got, ok := parseGreeting(packet, kindHello)
		accepted := ok && isSigned(packet, key)
		if accepted != bytes.Equal(packet, genuine.encode(key)) || accepted && got != genuine {
			t.Errorf("%x is accepted: %t, as %+v", packet, accepted, got)
		}
	})
}
