// The code block of docs/reference/go-api.md, with the imports that it implies.
package main

import (
	"context"
	"log"
	"os"

	"github.com/scrub/scrub/scrub"
)

func main() {
	// scrub starts this program again for views, confinement and background work.
	if code, handled := scrub.Stage(); handled {
		os.Exit(code)
	}
	result, err := scrub.Run(context.Background(), scrub.Options{User: "runner"},
		scrub.RunOptions{Command: []string{"make", "test"}})
	if err != nil {
		log.Fatalf("%v; %s", err, scrub.Hint(err))
	}
	os.Exit(result.Code)
}
