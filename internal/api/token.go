package api

import "slices"

// A TokenRole says what the holder of an operator's token may do.
type TokenRole string

// The roles. Each may do all that those before it may.
const (
	// TokenMetrics reads the metrics, and nothing else.
	TokenMetrics TokenRole = "metrics"
	// TokenViewer reads clients, messages and nodes.
	TokenViewer TokenRole = "viewer"
	// TokenOperator also changes them.
	TokenOperator TokenRole = "operator"
	// TokenAdmin also takes backups, and reads and changes who has access.
	TokenAdmin TokenRole = "admin"
)

// TokenRoles lists the roles, the least first.
func TokenRoles() []TokenRole {
	return []TokenRole{TokenMetrics, TokenViewer, TokenOperator, TokenAdmin}
}

// Covers reports whether r may do what needs the role least. A role that is not
// known may do nothing, and what needs one is open to nobody.
func (r TokenRole) Covers(least TokenRole) bool {
	needed := slices.Index(TokenRoles(), least)
	return needed >= 0 && slices.Index(TokenRoles(), r) >= needed
}
