package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/connector/definition"
)

// bridgeFlags are the usual fields of a bridge. The rest come from a file.
type bridgeFlags struct {
	connectorFlags
	out, in, both             []string
	qos                       int
	localPrefix, remotePrefix string
	clientID, protocol        string
}

func setBridgeCommand(r *remote) *cobra.Command {
	var f bridgeFlags
	command := r.command("set ID [URL]", "Make a bridge, or replace its definition and keep its queue", func(ctx context.Context, c *call) error {
		bridge, err := f.bridge(c)
		if err != nil {
			return err
		}
		old, _ := c.broker.Bridge(ctx, bridge.ID) // only for the note below
		set, err := c.broker.SetBridge(ctx, bridge)
		if err != nil {
			return err
		}
		if old.HasPassword && !set.HasPassword {
			c.note("It has no password any more, since one is kept only for the same URL and user.")
		}
		return report(c.output, set, func() {
			c.line("Set bridge %s, whose client id here is %s. To see whether it has connected: heirmq bridges show %[1]s", shown(set.ID), shown(set.Client))
		})
	})
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.out, "out", nil, "`FILTER` whose messages go to the other broker; repeatable")
	flags.StringArrayVar(&f.in, "in", nil, "`FILTER` whose messages come from it; repeatable")
	flags.StringArrayVar(&f.both, "both", nil, "`FILTER` whose messages go both ways; repeatable")
	flags.IntVar(&f.qos, "qos", 2, "highest `QOS` at which those messages cross")
	flags.StringVar(&f.localPrefix, "local-prefix", "", "`PREFIX` of those filters on this broker")
	flags.StringVar(&f.remotePrefix, "remote-prefix", "", "`PREFIX` of those filters on the other")
	flags.StringVar(&f.clientID, "client-id", "", "its `ID` on the other broker (default the one that it has, or a new one)")
	flags.StringVar(&f.protocol, "protocol", "", "`VERSION` of MQTT: 5, 3.1.1 or 3.1 (default 5, or else 3.1.1)")
	f.addTo(flags)
	return explained(command,
		"The URL must be covered by the broker's connector-allow-urls. The files are read by this\ncommand, which sends what they hold. Flags win over --file, and their filters add to its own.",
		"heirmq bridges set centre mqtts://hub.example.com --out 'data/#' --in 'cmd/#' --remote-prefix site7/",
		"heirmq bridges set centre --file centre.toml --password-file - < secret.txt")
}

func (f *bridgeFlags) bridge(c *call) (bridge definition.Bridge, err error) {
	if err := refuseEmptyFlags(c, "client-id", "protocol", "file", "user", "password-file", "tls-ca", "tls-cert", "tls-key"); err != nil {
		return bridge, err
	}
	bridge.ID = c.args[0]
	if f.file != "" {
		if bridge, err = readConnector(c, f.file, config.BridgeTable, api.DecodeBridge, (*definition.Bridge).Files); err != nil {
			return bridge, err
		}
	}
	if len(c.args) > 1 {
		bridge.URL = c.args[1]
		if remote, _ := definition.ParseRemote(bridge.URL); remote.Login.Password != "" {
			return bridge, errors.New("other users could see a password in the URL; give it with --password-file")
		}
	} else if bridge.URL == "" {
		return bridge, fmt.Errorf("URL is missing; usage: %s", c.command.UseLine())
	}
	if err := f.addTopics(c, &bridge); err != nil {
		return bridge, err
	}
	override(&bridge.ClientID, f.clientID)
	override(&bridge.Protocol, definition.Protocol(f.protocol))
	err = f.apply(c, &bridge.Login, &bridge.TLS)
	return bridge, err
}

func (f *bridgeFlags) addTopics(c *call, bridge *definition.Bridge) error {
	flags, own := c.command.Flags(), len(bridge.Topics)
	add := func(direction definition.Direction, filters []string) {
		for _, filter := range filters {
			topic := definition.Topic{Filter: filter, Direction: direction}
			if !topic.Succession() {
				topic.LocalPrefix, topic.RemotePrefix = f.localPrefix, f.remotePrefix
			}
			if flags.Changed("qos") {
				topic.QoS = &f.qos
			}
			bridge.Topics = append(bridge.Topics, topic)
		}
	}
	add(definition.Out, f.out)
	add(definition.In, f.in)
	add(definition.Both, f.both)
	switch {
	case len(bridge.Topics) == 0:
		return errors.New("give a filter, with --out, --in or --both")
	case len(bridge.Topics) == own && (flags.Changed("qos") || f.localPrefix+f.remotePrefix != ""):
		return errors.New("--qos and the prefixes are for the filters of --out, --in and --both; those in the file have their own")
	}
	return nil
}
