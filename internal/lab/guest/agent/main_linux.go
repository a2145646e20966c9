// Agent runs, inside a guest, the commands that a test sends it.
package main

import (
	"log"
	"os"

	"haul/internal/lab/guest"
)

func main() {
	port, err := os.OpenFile(os.Args[1], os.O_RDWR, 0)
	if err == nil {
		err = guest.Serve(port)
	}
	if err != nil {
		log.Fatal(err)
	}
}
