package pipeline

// useHugePages has no means here.
func useHugePages([]byte) {}
