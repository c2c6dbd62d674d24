package api

import (
	"time"

	"github.com/heirmq/heirmq/internal/connector/definition"
)

// A Bridge is a session whose messages go to another broker, and which brings that one's here.
type Bridge struct {
	// Bridge is its definition, without the secrets. Its ClientID is the one in use.
	definition.Bridge
	// Client is the session's id, for its queue, dead letters, tags and successors.
	Client string `json:"client"`
	// FromFile is set if it is defined in a settings' file, and so cannot be changed through the API.
	FromFile    bool `json:"from_file"`
	HasPassword bool `json:"has_password"`
	HasKey      bool `json:"has_key"`

	Node   string      `json:"node"`
	State  BridgeState `json:"state"`
	Queued int         `json:"queued"`
	// Connection is set while it has one.
	Connection  *BridgeConnection `json:"connection,omitempty"`
	LastFailure *CallFailure      `json:"last_failure,omitempty"`
	// Sent and Received count the messages that have crossed since it began to run on its node.
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
}

// A FailingBridge is what the status says of a bridge that needs attention.
type FailingBridge struct {
	ID          string       `json:"id"`
	State       BridgeState  `json:"state"`
	Queued      int          `json:"queued"`
	LastFailure *CallFailure `json:"last_failure,omitempty"`
}

// A BridgeConnection is a bridge's connection to the other broker.
type BridgeConnection struct {
	URL      string    `json:"url"`
	Protocol string    `json:"protocol"`
	Since    time.Time `json:"since"`
}

// A BridgeState says how a bridge is doing.
type BridgeState string

// The states.
const (
	BridgeConnected BridgeState = "connected"
	// BridgeRefused is connected, but one side is refusing messages or a filter.
	BridgeRefused    BridgeState = "refused"
	BridgeConnecting BridgeState = "connecting"
	// BridgeFailed has been down for so long that it counts as a failed client. It is still tried.
	BridgeFailed BridgeState = "failed"
	// BridgeStopped has been taken out of the settings' file, and only keeps its queue.
	BridgeStopped BridgeState = "stopped"
	// BridgeNodeDown is on a node that cannot be asked, so only its id is known.
	BridgeNodeDown BridgeState = "node_down"
)

// Up reports whether the bridge has a connection.
func (s BridgeState) Up() bool { return s == BridgeConnected || s == BridgeRefused }
