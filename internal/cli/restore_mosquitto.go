package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/heirmq/heirmq/internal/cli/dataimport"
	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
	"github.com/heirmq/heirmq/internal/store"
)

func restoreFromMosquitto(ctx context.Context, out *output, path, folder string) error {
	// A pipe is refused unopened, since opening it would wait for a writer.
	if info, err := os.Stat(path); path == standardStream || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name the mosquitto.db itself, which is read in more than one pass", shown(path))
	}
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	var file *mosquittodb.File
	var result dataimport.Result
	err = store.Create(folder, func(into *store.Store) (err error) {
		if file, err = mosquittodb.Read(ctx, source, info.Size()); err == nil {
			result, err = dataimport.Convert(ctx, file, into, time.Now())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", shown(path), err)
		}
		return nil
	})
	if errors.Is(err, context.Canceled) {
		return errors.New("the restore was interrupted, and has left nothing behind")
	} else if err != nil {
		return err
	}
	printRestored(out, &result)
	if !file.ShutDown {
		out.line("Mosquitto was still running when it wrote this file, so whatever came later is missing. If you can, stop it and restore again.")
	}
	out.line("To use it, run heirmq serve with the broker's usual settings and --data %s", shownItem(folder))
	return nil
}

func printRestored(out *output, r *dataimport.Result) {
	out.line("Restored %s with %s, %s and %s in flight, and %s.", counted(r.Sessions, "session"), counted(r.Subscriptions, "subscription"),
		counted(r.Queued, "queued message"), number(r.InFlight), counted(r.Retained, "retained message"))
	if r.Incoming > 0 {
		out.line("Routed %s that awaited a PUBREL.", counted(r.Incoming, "QoS 2 message"))
	}
	if len(r.Bridges) > 0 {
		out.line("Kept for a bridge's take-over-session: %s", shownList(r.Bridges))
	}
	if len(r.PossibleBridges) > 0 {
		out.line("Kept too, and either a bridge's or an absent client's: %s", shownList(r.PossibleBridges))
	}
	if r.UnknownUsers > 0 {
		out.line("The file does not tell the user of %s. The ACL judges their messages when their clients connect.", counted(r.UnknownUsers, "session"))
	}
	for _, o := range r.LeftOut {
		examples := ""
		if len(o.Examples) > 0 {
			examples = ", such as " + shownList(o.Examples)
		}
		out.line("Left out %s%s: %s.", counted(o.Count, string(o.Kind)), examples, o.Reason)
	}
	out.line("Mosquitto saves no shared subscriptions and no wills, so clients must make those again.")
}
