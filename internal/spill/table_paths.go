package spill

import (
	"hash/maphash"
	"strings"
)

// Above visits the keys that are directories above a slash-separated relative path, from "." down.
// It hashes the path once, where a Get for each directory would take time in the square of its depth.
func (t *Table) Above(path string, visit func(dir string, v Value)) error {
	if t.recent == nil || path == "." {
		return nil
	}
	try := func(dir string, d digest) error {
		v, found, err := t.get(d)
		if found {
			visit(dir, v)
		}
		return err
	}
	if err := try(".", t.digest(".")); err != nil {
		return err
	}
	var hashes [2]maphash.Hash
	hashes[0].SetSeed(t.seeds[0])
	hashes[1].SetSeed(t.seeds[1])
	for start := 0; ; {
		slash := strings.IndexByte(path[min(start+1, len(path)):], '/')
		end := start + 1 + slash
		if slash < 0 || end > t.longest {
			return nil
		}
		hashes[0].WriteString(path[start:end])
		hashes[1].WriteString(path[start:end])
		if err := try(path[:end], digest{max(hashes[0].Sum64(), 1), hashes[1].Sum64()}); err != nil {
			return err
		}
		start = end
	}
}
