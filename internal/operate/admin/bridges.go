package admin

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/connector/definition"
)

// Bridges keeps the bridges of the whole cluster. What it returns holds no secret.
type Bridges interface {
	Bridges(context.Context, api.Paging) (api.Page[api.Bridge], error)
	Bridge(ctx context.Context, id string) (api.Bridge, error)
	// SetBridge checks the definition, and that it reaches only what the API may.
	SetBridge(ctx context.Context, id string, bridge definition.Bridge) (api.Bridge, error)
	RemoveBridge(ctx context.Context, id string) error
	// Local lists those that are on this node.
	Local() []api.Bridge
}

func listBridges(c *call) (api.Page[api.Bridge], error) {
	return c.bridges().Bridges(c.Context(), c.paging)
}

func getBridge(c *call) (api.Bridge, error) { return c.bridges().Bridge(c.Context(), c.id) }

func putBridge(c *call) (api.Bridge, error) {
	bridge, err := readDefinition(c, api.DecodeBridge)
	if err != nil {
		return api.Bridge{}, err
	}
	remote, _ := definition.ParseRemote(bridge.URL) // SetBridge says what is wrong with it
	remote.Path = ""
	note(c, "server", remote.String())
	note(c, "user", bridge.Public().User)
	note(c, "topics", bridge.Topics)
	note(c, "sets_password", bridge.Password+remote.Login.Password != "")
	note(c, "sets_key", bridge.KeyPEM != "")
	return c.bridges().SetBridge(c.Context(), c.id, bridge)
}

func removeBridge(c *call) error { return c.bridges().RemoveBridge(c.Context(), c.id) }

// maxDefinitionBytes is what the settings' file may hold.
const maxDefinitionBytes = 1 << 20

// readDefinition reads the body that defines the connector in the call's path.
func readDefinition[Definition any](c *call, decode func(id string, body *definition.Value) (Definition, error)) (defined Definition, err error) {
	var body *definition.Value
	err = c.decode(maxDefinitionBytes, func(decoder *json.Decoder) (err error) {
		body, err = definition.ReadJSON(decoder)
		return err
	})
	if err != nil {
		return defined, err
	}
	if defined, err = decode(c.id, body); err != nil {
		return defined, api.Problemf(http.StatusBadRequest, "the body: %v", err)
	}
	return defined, nil
}

// collectBridges may label by id, since only operators define bridges and max-endpoints bounds them.
func (s *Server) collectBridges(out chan<- prometheus.Metric) {
	if s.options.Bridges == nil {
		return
	}
	for _, bridge := range s.options.Bridges().Local() {
		report := func(kind prometheus.ValueType, name, help string, value float64) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("heirmq_bridge_"+name, help, []string{"bridge"}, nil), kind, value, bridge.ID)
		}
		report(prometheus.GaugeValue, "up", "Whether a bridge is connected to the other broker.", oneIf(bridge.State.Up()))
		report(prometheus.GaugeValue, "refused", "Whether one side of a connected bridge is refusing messages or a filter.", oneIf(bridge.State == api.BridgeRefused))
		report(prometheus.GaugeValue, "queued_messages", "Messages that wait for the other broker to take them.", float64(bridge.Queued))
		report(prometheus.CounterValue, "messages_sent_total", "Messages that a bridge has sent to the other broker.", float64(bridge.Sent))
		report(prometheus.CounterValue, "messages_received_total", "Messages that a bridge has brought from the other broker.", float64(bridge.Received))
	}
}
