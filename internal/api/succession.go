package api

import "strings"

// Successors is a client's declaration.
type Successors struct {
	// Successors are best first: a client id, "mac:MAC" or "*". An id is written
	// as it is; only one that could be taken for the other two, or that holds a
	// %, is percent-encoded.
	Successors []string `json:"successors"`
	On         string   `json:"on"`
	Grace      Duration `json:"grace"`
	Stall      Duration `json:"stall,omitempty"`
	Expiry     Duration `json:"expiry,omitempty"`
	Vendor     string   `json:"vendor,omitempty"`
	// Source is operator or client. It is ignored in a request.
	Source string `json:"source,omitempty"`
}

// Offer is a client's consent to inherit.
type Offer struct {
	Standby  bool     `json:"standby"`
	All      bool     `json:"all"`
	Vendor   string   `json:"vendor,omitempty"`
	MAC      string   `json:"mac,omitempty"`
	Capacity int      `json:"capacity,omitempty"`
	For      []string `json:"for,omitempty"`
	// Source is operator or client. It is ignored in a request.
	Source string `json:"source,omitempty"`
}

// A Succession is where a session with a declaration or an offer stands.
type Succession struct {
	Client string `json:"client"`
	Node   string `json:"node"`
	// NodeDown is set if its node cannot be asked. It then counts as away.
	NodeDown bool `json:"node_down,omitempty"`
	// State is online; away, with no hand-over called for; grace; covered, by
	// Successor; or waiting, for a successor to qualify.
	State string `json:"state"`
	// Successor is who stands in, or else who would if the client failed now.
	Successor string `json:"successor,omitempty"`
	Term      uint64 `json:"term,omitempty"`
	// Uncovered is set if it has a declaration and no Successor.
	Uncovered bool `json:"uncovered"`
	// Held is set while an operator has handed it over.
	Held bool `json:"held,omitempty"`
	// Replaced is set on an old session of a client that has started a new one.
	Replaced    bool        `json:"replaced,omitempty"`
	Queued      int         `json:"queued"`
	SetAside    int         `json:"set_aside"`
	Declaration *Successors `json:"declaration,omitempty"`
	Offer       *Offer      `json:"offer,omitempty"`
	// Covers lists the clients that it stands in for, once each.
	Covers []string `json:"covers,omitempty"`
}

// SuccessionQuery narrows a list of successions. Its zero value lists all.
type SuccessionQuery struct {
	Paging
	// Search is a part of the id of the client, or of its Successor.
	Search    string
	State     string
	Uncovered *bool
}

// Matches reports whether the query lists a succession.
func (q *SuccessionQuery) Matches(s *Succession) bool {
	return (strings.Contains(s.Client, q.Search) || strings.Contains(s.Successor, q.Search)) &&
		(q.State == "" || q.State == s.State) && (q.Uncovered == nil || *q.Uncovered == s.Uncovered)
}
