package integration

import (
	"fmt"
	"os"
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

func TestTwoPushesOfOneFileLeaveOneWhole(t *testing.T) {
	t.Parallel()
	j := startHaltedJob(t, push)
	rival := filepath.Join(tempDir(t), "rival")
	write(t, rival, randomBytes(99, 1<<20))
	j.link.run("cp", rival, j.link.to+haltedLarge).want(0)
	if !j.isHalfway() {
		t.Fatal("the second job removed the first one's staged file")
	}
	got, err := os.ReadFile(filepath.Join(j.dest, haltedLarge))
	must(t, err)
	if string(got) != string(randomBytes(99, 1<<20)) {
		t.Fatal("the file is not the second job's")
	}
	close(j.resume)
	j.client.wait().want(0)
	wantContents(t, j.source, j.dest)
}
