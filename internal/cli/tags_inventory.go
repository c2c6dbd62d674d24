package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/operate/inventory"
)

const (
	progressInterval = time.Second
	// maxColumns is about what a spreadsheet opens, less the client's column.
	maxColumns = 16_383
)

// imported counts the clients whose tags an import sets, and removes.
type imported struct {
	Tagged  int  `json:"tagged"`
	Cleared int  `json:"cleared"`
	DryRun  bool `json:"dry_run"`
}

func importCommand(r *remote) *cobra.Command {
	var result imported
	var idColumn string
	command := r.command("import FILE", "Set many clients' tags from a CSV or JSON file", func(ctx context.Context, c *call) error {
		if err := refuseEmptyFlags(c, "id-column"); err != nil {
			return err
		}
		lastNote := time.Now()
		clients, notes, err := inventory.Read(c.args[0], idColumn, func(rows int) {
			if time.Since(lastNote) >= progressInterval {
				c.note("Read %s...", counted(rows, "row"))
				lastNote = time.Now()
			}
		})
		if err != nil {
			return fmt.Errorf("%w (nothing was imported)", err)
		}
		for _, note := range notes {
			c.note("%s", note)
		}
		for _, row := range clients {
			if row.Tags.Empty() {
				result.Cleared++
			}
		}
		result.Tagged = len(clients) - result.Cleared
		if !result.DryRun {
			c.note("Sending %s to the broker...", counted(len(clients), "client"))
			if err := sendInventory(ctx, c, clients); err != nil {
				return err
			}
		}
		return report(c.output, result, func() { result.print(c.output) })
	})
	command.Flags().BoolVar(&result.DryRun, "dry-run", false, "check the file, and change nothing")
	command.Flags().StringVar(&idColumn, "id-column", "", "the `NAME` of the column, or JSON field, that holds the client ids")
	return explained(command, `Each client in the file gets exactly the tags of its row; others keep theirs. All
rows apply at one instant, or none does. A CSV file has a column of client ids and
one for each key:

  client,region,line
  sensor-1,north,104
  w1,north|east,100..199`, "heirmq tags import fleet.csv")
}

func sendInventory(ctx context.Context, c *call, clients []tag.Row) error {
	var body bytes.Buffer
	if err := writeInventory(&body, inventory.FormatJSON, clients); err != nil {
		return err
	}
	return c.broker.EditTags(ctx, &body)
}

func (i imported) print(out *output) {
	set, removed := "Set", "removed"
	if i.DryRun {
		set, removed = "The file is valid. It would set", "remove"
	}
	if i.Cleared == 0 {
		out.line("%s the tags of %s.", set, counted(i.Tagged, "client"))
	} else {
		out.line("%s the tags of %s, and %s those of %s listed with none.", set, counted(i.Tagged, "client"), removed, number(i.Cleared))
	}
}

func exportCommand(r *remote) *cobra.Command {
	var filter tagFilter
	command := r.command("export [FILE]", "Write the tag table in a form that import reads", func(ctx context.Context, c *call) error {
		path := standardStream
		if len(c.args) > 0 {
			path = c.args[0]
		}
		format, err := exportFormat(path, c.asJSON)
		if err != nil {
			return err
		}
		if err := filter.check(c); err != nil {
			return err
		}
		rows, err := c.broker.ExportTags(ctx, filter.key, filter.value)
		if err != nil {
			return err
		}
		if path == standardStream {
			return printInventory(c, format, rows)
		}
		if err := writeWhole(path, func(file io.Writer) error { return writeInventory(file, format, rows) }); err != nil {
			return err
		}
		return c.done("Wrote the tags of %s to %s.", counted(len(rows), "client"), shown(path))
	})
	filter.addFlags(command)
	return explained(command, "FILE ends in .csv or .json. Without it, CSV goes to standard output, or JSON with --json.", "heirmq tags export fleet.csv")
}

func exportFormat(path string, asJSON bool) (inventory.Format, error) {
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case extension == ".json", path == standardStream && asJSON:
		return inventory.FormatJSON, nil
	case extension == ".csv", path == standardStream:
		return inventory.FormatCSV, nil
	}
	return "", errors.New("the file's name must end in .csv or .json")
}

// printInventory gives a pipe the exact file, and a terminal a safe likeness.
func printInventory(c *call, format inventory.Format, rows []api.TagRow) error {
	if _, is := terminal(c.command.OutOrStdout()); !is {
		return writeInventory(c.output, format, rows)
	}
	var file strings.Builder
	if err := writeInventory(&file, format, rows); err != nil {
		return err
	}
	for line := range strings.Lines(strings.TrimPrefix(file.String(), "\ufeff")) {
		c.line("%s", strings.TrimSuffix(line, "\n"))
	}
	return nil
}

func writeInventory(file io.Writer, format inventory.Format, rows []api.TagRow) error {
	keys := map[string]bool{}
	if format == inventory.FormatCSV {
		for _, row := range rows {
			for _, key := range row.Tags.Keys() {
				keys[key] = true
			}
		}
	}
	if len(keys) > maxColumns {
		return fmt.Errorf("%s keys are over the limit of %s columns; export JSON instead", number(len(keys)), number(maxColumns))
	}
	writer := inventory.NewWriter(file, format, slices.Sorted(maps.Keys(keys)))
	for _, row := range rows {
		_ = writer.Write(row.Client, row.Tags) // Close reports it
	}
	return writer.Close()
}
