package tokens

import "slices"

// A Role says what the holder of a token may do.
type Role string

// The roles. Each may do all that those before it may.
const (
	// Metrics reads the metrics, and nothing else.
	Metrics Role = "metrics"
	// Viewer reads clients, messages and nodes.
	Viewer Role = "viewer"
	// Operator also changes them.
	Operator Role = "operator"
	// Admin also takes backups, and reads and changes who has access.
	Admin Role = "admin"
)

// Roles lists the roles, the least first.
func Roles() []Role { return []Role{Metrics, Viewer, Operator, Admin} }

// Covers reports whether r may do what needs the role least. A role that is not
// known may do nothing, and what needs one is open to nobody.
func (r Role) Covers(least Role) bool {
	needed := slices.Index(Roles(), least)
	return needed >= 0 && slices.Index(Roles(), r) >= needed
}
