package main

import "os"

// widenPipe does nothing, since macOS chooses the size of a pipe by itself.
func widenPipe(*os.File) {}
