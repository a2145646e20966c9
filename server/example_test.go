package server_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"haul/client"
	"haul/server"
)

// A server, and a client that may only read it.
func Example() {
	dir, err := os.MkdirTemp("", "haul-example-")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.MkdirAll(dir+"/data/run42", 0o755); err != nil {
		log.Fatal(err)
	}

	options := server.Options{Dir: dir + "/data", Listen: "127.0.0.1:0", TokenFile: dir + "/token"}
	s, err := server.Listen(options)
	if err != nil {
		log.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- s.Serve(context.Background()) }()

	token, _, err := server.NewToken(options, server.Token{Rights: "read"})
	if err != nil {
		log.Fatal(err)
	}
	reader := client.Options{Credentials: client.Credentials{Tokens: []string{token}}}
	err = client.List(context.Background(), client.Location{Host: s.Addr().String()}, reader, func(e client.Entry) error {
		fmt.Println(e.Path)
		return nil
	})

	s.Drain()
	fmt.Println(err, <-served)
	// Output:
	// run42
	// <nil> <nil>
}

// The operator cancels one user's detached jobs.
func ExampleOpenJobs() {
	ctx := context.Background()
	jobs, release, err := server.OpenJobs(server.Options{Config: "/etc/haul/haul.toml"})
	if err != nil {
		log.Fatal(err)
	}
	defer release()
	err = jobs.List(ctx, func(j server.JobRecord) (err error) {
		if j.User == "ann" && !j.State.HasEnded() {
			_, err = jobs.Cancel(ctx, j.ID)
		}
		return err
	})
	fmt.Println(err)
}
