package api

import (
	"encoding/json"
	"time"

	"github.com/heirmq/heirmq/internal/access/tokens"
)

// An AuditKind is a part of the audit trail with a bound of its own, so that entries
// of one kind never push out those of another.
type AuditKind string

// The kinds.
const (
	// AuditAdmin is a change that only an admin may make, or a backup.
	AuditAdmin AuditKind = "admin"
	// AuditChange is any other change but a publish.
	AuditChange  AuditKind = "change"
	AuditPublish AuditKind = "publish"
	// AuditRefusal is a request that was refused for its token or its role.
	AuditRefusal AuditKind = "refusal"
)

// AuditKinds lists the kinds.
func AuditKinds() []AuditKind {
	return []AuditKind{AuditAdmin, AuditChange, AuditPublish, AuditRefusal}
}

// An AuditEntry is one request in the audit trail. It is stored as it is sent.
type AuditEntry struct {
	// ID sorts after that of every entry that its node knew of.
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	Kind AuditKind `json:"kind"`
	Node string    `json:"node"`

	// Token is the token's name. It is empty if the request had none that the broker knows.
	Token string      `json:"token,omitempty"`
	Role  tokens.Role `json:"role,omitempty"`
	// Address is that of the connection. ForwardedFor is what a proxy's header says, which nothing proves.
	Address      string `json:"address,omitempty"`
	ForwardedFor string `json:"forwarded_for,omitempty"`

	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Detail has what the path does not say, such as how many messages a purge removed.
	Detail map[string]json.RawMessage `json:"detail,omitempty"`
	// Status is that of the answer. It is zero while there is none, and stays so if the node stops first.
	Status  int    `json:"status,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Repeats counts the further refusals that the entry stands for.
	Repeats int `json:"repeats,omitempty"`
}

// An AuditQuery narrows the audit trail. Its zero value lists all.
type AuditQuery struct {
	Paging
	Kind AuditKind
	// Search is a part of the token's name, the address, the path or the detail.
	Search string
}

// An AuditPage has entries, the newest first.
type AuditPage struct {
	Page[AuditEntry]
	// Problem says which entries of other nodes may be missing, and why.
	Problem string `json:"problem,omitempty"`
}
