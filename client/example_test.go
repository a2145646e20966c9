package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"haul/client"
)

// simulate writes a set of two members, and a file that is no part of it.
func simulate() (dir string, remove func()) {
	dir, err := os.MkdirTemp("", "haul-example-")
	if err == nil {
		err = os.Mkdir(filepath.Join(dir, "output"), 0o755)
	}
	for name, text := range map[string]string{"step.visit": "a.vtk\nb.vtk\n", "a.vtk": "left", "b.vtk": "right", "log": "done"} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "output", name), []byte(text), 0o644))
	}
	if err != nil {
		log.Fatal(err)
	}
	return dir, func() { _ = os.RemoveAll(dir) }
}

func ExampleSync() {
	dir, remove := simulate()
	defer remove()

	// On a server this would be haul://far.example.org/mirror, with Options.TokenFiles.
	dest, err := client.ParseLocation(dir + "/mirror")
	if err != nil {
		log.Fatal(err)
	}
	summary, err := client.Sync(context.Background(), client.Location{Path: dir + "/output"}, dest, client.Options{
		Rules: []client.Rule{{Pattern: "log"}},
	})
	fmt.Println(summary.Files, "files, verified:", summary.Verified, err)
	// Output: 3 files, verified: true <nil>
}

// A set's root arrives last, or not at all.
func ExampleCopy_set() {
	dir, remove := simulate()
	defer remove()

	var last string
	roots := []client.Location{{Path: dir + "/output/step.visit"}}
	summary, err := client.Copy(context.Background(), roots, client.Location{Path: dir + "/sets/"}, client.Options{
		Sets: true, Itemize: true,
		OnEvent: func(e client.Event) {
			if e.Type == client.Copied {
				last = e.Path
			}
		},
	})
	fmt.Println(summary.Files, "files, the last", last, err)
	// Output: 3 files, the last step.visit <nil>
}

// A Client logs in once at each server, however many calls it makes.
func ExampleClient() {
	dir, remove := simulate()
	defer remove()

	c := client.New()
	defer c.Close()
	source, mirror := client.Location{Path: dir + "/output"}, client.Location{Path: dir + "/mirror"}
	if _, err := c.Sync(context.Background(), source, mirror, client.Options{}); err != nil {
		log.Fatal(err)
	}
	summary, err := c.Verify(context.Background(), source, mirror, client.Options{})
	fmt.Println(summary.Files, "files are equal", err)
	// Output: 4 files are equal <nil>
}

// Errors have a kind, and name their path, cause and remedy.
func ExampleError() {
	dir, remove := simulate()
	defer remove()

	_, err := client.Sync(context.Background(), client.Location{Path: dir + "/outptu"}, client.Location{Path: dir + "/mirror"}, client.Options{})
	if failure, ok := errors.AsType[*client.Error](err); ok {
		fmt.Println(errors.Is(err, client.ErrNoSource), filepath.Base(failure.Path))
	}
	// Output: true outptu
}

func ExampleReplicate() {
	dir, remove := simulate()
	defer remove()

	const plan = `
sources.run.path = "output"
sites.here.destinations = ["first", "second"]`
	if err := os.WriteFile(dir+"/plan.toml", []byte(plan), 0o644); err != nil {
		log.Fatal(err)
	}
	copies, err := client.Replicate(context.Background(), dir+"/plan.toml", client.ReplicateOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range copies {
		fmt.Println(c.State, c.Files, "files, relayed:", c.Via != "")
	}
	// Output:
	// current 4 files, relayed: false
	// current 4 files, relayed: true
}
