package engine

// isWithdrawn reports whether a path is that of a root which is away while its members are replaced.
func (k *keeper) isWithdrawn(path string) bool {
	if k == nil {
		return false
	}
	r := k.rootAt[path]
	return r != nil && r.withdrawn.Name != ""
}
