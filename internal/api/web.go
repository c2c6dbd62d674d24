package api

import "time"

// WebhookSettings define a webhook.
type WebhookSettings struct {
	// Filter and Filters are taken together, and may be $heir/ or $tag/ filters.
	Filter  string   `json:"filter,omitempty"`
	Filters []string `json:"filters,omitempty"`
	URL     string   `json:"url"`
	// Secret is the key of the signature. If it is empty, the webhook keeps the
	// one that it has, or gets a random one.
	Secret string `json:"secret,omitempty"`
	// Authorization is sent as the header of that name.
	Authorization string `json:"authorization,omitempty"`
}

// A Webhook is a session whose messages are POSTed to a URL.
type Webhook struct {
	ID string `json:"id"`
	// Client is the session's id, for its queue, tags and successors.
	Client string `json:"client"`
	// Filter is the first of Filters that is not a $heir/ filter.
	Filter  string   `json:"filter"`
	Filters []string `json:"filters"`
	URL     string   `json:"url"`
	// Secret is given only by the answer to the PUT that made it up.
	Secret           string `json:"secret,omitempty"`
	HasAuthorization bool   `json:"has_authorization"`

	Node        string       `json:"node"`
	State       WebhookState `json:"state"`
	Queued      int          `json:"queued"`
	LastFailure *CallFailure `json:"last_failure,omitempty"`
	// RetryAt is set during a pause that its server has asked for, and is when that ends.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// A WebhookState says how a webhook's calls are going.
type WebhookState string

// The states.
const (
	WebhookOK       WebhookState = "ok"
	WebhookRetrying WebhookState = "retrying"
	// WebhookFailed counts as a failed client, and is still tried.
	WebhookFailed WebhookState = "failed"
	// WebhookNodeDown is on a node that cannot be asked, so only its filters are known.
	WebhookNodeDown WebhookState = "node_down"
)

// A CallFailure is a call to an endpoint that went wrong.
type CallFailure struct {
	Time  time.Time `json:"time"`
	Cause string    `json:"cause"`
}

// The headers of numbered messages, in and out.
const (
	HeaderSequence     = "Heir-Sequence"
	HeaderNumber       = "Heir-Message-Number"
	HeaderAckRequested = "Heir-Ack-Requested"
	HeaderAck          = "Heir-Ack"
	// HeaderTopic is percent-encoded.
	HeaderTopic = "Heir-Topic"
)

// An Event is a message as an event stream carries it.
type Event struct {
	Topic string `json:"topic"`
	// Payload is set if that is UTF-8, and otherwise PayloadBase64.
	Payload       *string `json:"payload,omitempty"`
	PayloadBase64 []byte  `json:"payload_base64,omitempty"`
	Retain        bool    `json:"retain,omitempty"`

	ContentType     string `json:"content_type,omitempty"`
	ResponseTopic   string `json:"response_topic,omitempty"`
	CorrelationData []byte `json:"correlation_data,omitempty"`
	// Properties are the user properties, as pairs of a name and a value.
	Properties [][2]string `json:"properties,omitempty"`
}
