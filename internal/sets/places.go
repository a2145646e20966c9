package sets

// EachFile visits each file that the source sends, under its path as an operand. It is safe beside a scan.
func (s *Source) EachFile(visit func(operand string) error) error {
	for _, list := range []*paths{&s.roots, &s.members} {
		err := list.each(func(path, _ string) error {
			tree, _, err := s.lookUp(path)
			if err != nil {
				return err
			}
			return visit(tree.Operand(path))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
