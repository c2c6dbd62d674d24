package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func traceCommand(r *remote) *cobra.Command {
	return explained(r.command("trace CLIENT", "Follow a client's packets and drops live", trace),
		"The client need not be connected yet. \"received\" and \"sent\" are as the broker\nsees them. With --json, each event is one line.")
}

func trace(ctx context.Context, c *call) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	return c.broker.Trace(ctx, c.args[0], func(event api.TraceEvent) error {
		err := report(c.output, event, func() {
			if event.Kind == "started" {
				c.note("Tracing %s. Ctrl-C stops.", shown(c.args[0]))
				return
			}
			c.line("%s  %-8s  %s", event.Time.Local().Format("15:04:05.000"), event.Kind, describeEvent(event))
		})
		return cmp.Or(err, c.Flush())
	})
}

func describeEvent(event api.TraceEvent) string {
	var parts []string
	addIf := func(present bool, part string) {
		if present {
			parts = append(parts, part)
		}
	}
	addIf(event.Packet != "", event.Packet)
	addIf(event.Topic != "", "topic="+shownItem(event.Topic))
	addIf(event.Packet == "PUBLISH" || event.QoS > 0, fmt.Sprint("qos=", event.QoS))
	addIf(event.PacketID > 0, fmt.Sprint("id=", event.PacketID))
	addIf(event.Size > 0, fmt.Sprint("bytes=", event.Size))
	addIf(event.Count > 0, fmt.Sprint("count=", event.Count))
	addIf(event.Detail != "", event.Detail)
	addIf(event.Node != "", "node="+shownItem(event.Node))
	return strings.Join(parts, " ")
}
