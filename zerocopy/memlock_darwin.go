package zerocopy

// MemoryLimit returns how many bytes this process may register, if there is a limit.
func MemoryLimit() (bytes int64, limited bool) { return 0, false }
