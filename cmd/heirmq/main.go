// Command heirmq runs the HeirMQ MQTT broker.
package main

import (
	"os"

	"github.com/heirmq/heirmq/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:], os.Environ(), os.Stdout, os.Stderr))
}
