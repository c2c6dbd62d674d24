package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version replaces the module's version when it is set with
// -ldflags "-X github.com/heirmq/heirmq/internal/cli.version=v1.2.3".
var version string

// A build says which source and toolchain made this binary.
type build struct {
	Version  string `json:"version"`
	Revision string `json:"revision,omitempty"`
	Modified bool   `json:"modified,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Args: refuseArguments}
	asJSON := command.Flags().Bool("json", false, "print it as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		info, found := debug.ReadBuildInfo()
		if !found {
			info = &debug.BuildInfo{}
		}
		described := describeBuild(info, version)
		if *asJSON {
			return json.NewEncoder(command.OutOrStdout()).Encode(described)
		}
		_, err := fmt.Fprintln(command.OutOrStdout(), described)
		return err
	}
	return command
}

func describeBuild(info *debug.BuildInfo, linkedVersion string) build {
	described := build{
		Version:  cmp.Or(linkedVersion, info.Main.Version, "(devel)"),
		Go:       runtime.Version(),
		Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			described.Revision = setting.Value
		case "vcs.modified":
			described.Modified = setting.Value == "true"
		}
	}
	return described
}

func (b build) String() string {
	source := b.Version
	if b.Revision != "" {
		source += fmt.Sprintf(" revision %.12s", b.Revision)
	}
	if b.Modified {
		source += " (modified)"
	}
	return fmt.Sprintf("heirmq %s %s %s", source, b.Go, b.Platform)
}
