package session

// News is what the sessions of one client are told by whatever may be on another node. Its JSON
// form goes between nodes.
type News struct {
	ClientID string `json:"client"`
	// Goodbye is for the old sessions: the client has sent a clean DISCONNECT.
	Goodbye bool `json:"goodbye,omitempty"`
	// Parked is for the newest: it has the topics of new dead letters.
	Parked []string `json:"parked,omitempty"`
	// Retry is for the newest too: dead letters follow, so it must store its messages from now on.
	Retry bool `json:"retry,omitempty"`
}
