package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
	"github.com/heirmq/heirmq/internal/cluster/consolidate"
	"github.com/heirmq/heirmq/internal/store"
)

func backupCommand(r *remote) *cobra.Command {
	return explained(r.command("backup FILE", "Save a consistent copy of a running broker's data", backup),
		"In a cluster, any node gives one archive of all of it. FILE appears, or is replaced, only once the copy is whole. - is standard output.",
		"heirmq backup heirmq.tar")
}

func backup(ctx context.Context, c *call) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	saved := struct {
		File  string `json:"file"`
		Bytes int64  `json:"bytes"`
	}{File: c.args[0]}
	download := func(archive io.Writer) (err error) {
		saved.Bytes, err = c.broker.Backup(ctx, archive)
		if err != nil && ctx.Err() != nil {
			return errors.New("the backup was interrupted")
		}
		return err
	}
	if saved.File == standardStream {
		if _, is := terminal(c.command.OutOrStdout()); is {
			return errors.New("a backup is not text; send it to a file or a pipe")
		}
		return download(c.output)
	}
	if err := writeWhole(saved.File, download); err != nil {
		return err
	}
	return report(c.output, saved, func() { c.line("Saved %s to %s.", size(saved.Bytes), shown(saved.File)) })
}

func restoreCommand(environ []string) *cobra.Command {
	command := newCommand("restore FILE", "Make a data folder from a backup, or from Mosquitto's data")
	command.ValidArgsFunction = nil
	data := command.Flags().String("data", "", "the `DIR` to make, which must be new or empty (default $HEIRMQ_DATA)")
	mosquitto := command.Flags().String("from-mosquitto", "", "read this `FILE`, a mosquitto.db, in place of a backup")
	needsBackup := command.Args
	command.Args = func(command *cobra.Command, args []string) error {
		if *mosquitto == "" {
			return needsBackup(command, args)
		} else if len(args) > 0 {
			return fmt.Errorf("unexpected argument %q; usage: heirmq restore --from-mosquitto FILE --data DIR", args[0])
		}
		return nil
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		folder := cmp.Or(*data, variable(environ, "HEIRMQ_DATA"))
		if folder == "" {
			return errors.New("name the folder to restore into, with --data DIR")
		}
		if *mosquitto != "" {
			return printing(command, false, func(out *output) error { return restoreFromMosquitto(command.Context(), out, *mosquitto, folder) })
		}
		input, err := openInput(args[0], command.InOrStdin())
		if err != nil {
			return err
		}
		defer func() { _ = input.Close() }()
		archive := bufio.NewReader(input)
		if start, _ := archive.Peek(len(mosquittodb.Magic)); string(start) == mosquittodb.Magic {
			return errors.New("this is Mosquitto's data; name it with --from-mosquitto")
		}
		if err := store.Restore(archive, folder, consolidate.Merge); err != nil {
			return err
		}
		return printing(command, false, func(out *output) error {
			out.line("Restored. To use it, run heirmq serve with the broker's usual settings and --data %s", shownItem(folder))
			out.line("A cluster's backup runs alone, or with --cluster and a new --cluster-name as the first node of a new cluster.")
			return nil
		})
	}
	return explained(command, "It needs no running broker. - is standard input, for a backup.", "heirmq restore heirmq.tar --data /var/lib/heirmq",
		"heirmq restore --from-mosquitto /var/lib/mosquitto/mosquitto.db --data /var/lib/heirmq")
}
