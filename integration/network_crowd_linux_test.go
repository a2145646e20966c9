package integration

import (
	"fmt"
	"path/filepath"
	"testing"
)

// The server has buffers for two jobs, so the others must wait their turn.
func TestManyClientsShareLittleMemory(t *testing.T) {
	t.Parallel()
	const clients = 12
	served, own := tempDir(t), tempDir(t)
	s := serve(t, direct, served, "--memory=5MiB")
	var commands [][]string
	for i := range byte(clients) {
		name := fmt.Sprint(i)
		top, from, to := own, filepath.Join(own, name), s.url(name)
		if i%2 == 0 {
			top, from, to = served, to, from
		}
		write(t, filepath.Join(top, name, "large"), randomBytes(i, 3<<20))
		for k := range 10 {
			write(t, filepath.Join(top, name, "sub", fmt.Sprint(k)), randomBytes(i+clients, 1000*k))
		}
		commands = append(commands, []string{"sync", from, to, "--lanes=6", "--json"})
	}
	var running []*process
	for _, args := range commands {
		running = append(running, start(t, s.client(direct)(args...)))
	}
	for i, p := range running {
		p.wait().want(0)
		wantMirror(t, filepath.Join(own, fmt.Sprint(i)), filepath.Join(served, fmt.Sprint(i)))
	}
}
