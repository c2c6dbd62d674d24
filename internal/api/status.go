package api

// Status is a node's totals since it started, and its present sizes.
type Status struct {
	Node   string   `json:"node"`
	Uptime Duration `json:"uptime"`
	// Problem says why the node is not ready; empty if it is.
	Problem string `json:"problem,omitempty"`

	Online        int `json:"online"`
	Sessions      int `json:"sessions"`
	Subscriptions int `json:"subscriptions"`
	Retained      int `json:"retained"`
	TaggedClients int `json:"tagged_clients"`
	// Queued counts the QoS 1 and 2 messages that wait to be sent or acknowledged.
	Queued    int64  `json:"queued"`
	DiskBytes uint64 `json:"disk_bytes"`
	// Covered and Waiting count the sessions that need a successor, with and without one.
	Covered int `json:"covered"`
	Waiting int `json:"waiting"`

	MessagesReceived uint64 `json:"messages_received"`
	MessagesSent     uint64 `json:"messages_sent"`
	BytesReceived    uint64 `json:"bytes_received"`
	BytesSent        uint64 `json:"bytes_sent"`
	Connects         uint64 `json:"connects"`
	RefusedConnects  uint64 `json:"refused_connects"`
	Commits          uint64 `json:"commits"`
	RetainedExpired  uint64 `json:"retained_expired"`
	HandOvers        uint64 `json:"hand_overs"`
	Inherited        uint64 `json:"inherited"`
	SetAside         uint64 `json:"set_aside"`
	// TagMisses counts the messages of every Gap.
	TagMisses uint64 `json:"tag_misses"`
	// Dropped and Refused are by reason: messages that a subscriber did not get,
	// and messages not accepted from their publisher.
	Dropped map[string]uint64 `json:"dropped"`
	Refused map[string]uint64 `json:"refused"`
}
