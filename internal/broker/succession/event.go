package succession

// An Event tells a client about a hand-over. Client is the other client.
type Event struct {
	Event    string   `json:"event"`
	Client   string   `json:"client"`
	Term     uint64   `json:"term"`
	Filters  []string `json:"filters,omitzero"`
	Queued   *int     `json:"queued,omitempty"`
	Messages *uint64  `json:"messages,omitempty"`
}
