package cli

import "fmt"

// refuseEmptyFlags catches a shell variable that is not set, which would otherwise
// count as a flag that was not given.
func refuseEmptyFlags(c *call, names ...string) error {
	for _, name := range names {
		if flag := c.command.Flags().Lookup(name); flag.Changed && (flag.Value.String() == "" || flag.Value.String() == "[]") {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}
