package succession

// An Event tells a client about a hand-over or a dead letter. Client is the other side of the
// former, and the owner of the latter.
type Event struct {
	Event    string   `json:"event"`
	Client   string   `json:"client"`
	Term     uint64   `json:"term,omitempty"`
	Topic    string   `json:"topic,omitempty"`
	Filters  []string `json:"filters,omitzero"`
	Queued   *int     `json:"queued,omitempty"`
	Messages *uint64  `json:"messages,omitempty"`
}
