package sets

import (
	"cmp"
	"path"
)

// Operand returns the path by which a user would name one of the source's files.
func (s *Source) Operand(path string) (string, error) {
	tree, _, err := s.lookUp(path)
	return tree.Operand(path), err
}

// eachFile visits each file that the source sends, as an operand. It is safe beside a scan.
func (s *Source) eachFile(visit func(operand string) error) error {
	if err := s.eachOperand(&s.roots, visit); err != nil {
		return err
	}
	return s.eachOperand(&s.members, visit)
}

func (s *Source) eachOperand(list *pathList, visit func(operand string) error) error {
	return list.each(func(path, _ string) error {
		operand, err := s.Operand(path)
		if err != nil {
			return err
		}
		return visit(operand)
	})
}

// Tops returns the directories that the sets are confined to, as operands.
func (s *Source) Tops() (tops []string) {
	for _, base := range s.bases {
		tops = append(tops, cmp.Or(base.Top(), "."))
	}
	return tops
}

// Dirs returns the Tops and the directories that hold the roots, as a set of operands.
func (s *Source) Dirs() (map[string]bool, error) {
	dirs := make(map[string]bool)
	for _, top := range s.Tops() {
		dirs[top] = true
	}
	err := s.eachOperand(&s.roots, func(root string) error {
		dirs[path.Dir(root)] = true
		return nil
	})
	return dirs, err
}
