package auth

import (
	"strings"

	"github.com/heirmq/heirmq/internal/access/account"
)

// A Role is ready to be put in the table of accounts, and does not change.
type Role struct {
	account.Role
	tree ruleNode
	// levels is the depth of the deepest rule.
	levels int
}

// NewRole takes a valid role.
func NewRole(defined account.Role) *Role {
	r := &Role{Role: defined}
	for _, rule := range defined.Rules {
		r.tree.add(rule.Topic, true, accessOf(string(rule.Allow))|accessOf(string(rule.Deny))<<denialShift)
		r.levels = max(r.levels, strings.Count(rule.Topic, "/")+1)
	}
	return r
}

// Bytes is about what it takes in the table under a name; 0 for nil.
func (r *Role) Bytes(name string) int64 {
	if r == nil {
		return 0
	}
	const ownBytes, ruleBytes, nodeBytes = 256, 256, 192
	bytes := ownBytes + len(name)
	for _, rule := range r.Rules {
		bytes += ruleBytes + len(rule.Topic) + nodeBytes*(strings.Count(rule.Topic, "+")+strings.Count(rule.Topic, "%"))
	}
	return int64(bytes)
}

// A grant is what the table of accounts, in one version, gives to a user. All who have the
// same roles share one, so a delivery reads nothing that is the account's own.
type grant struct {
	version uint64
	// account is false for a user who has none, and goes by the ACL file.
	account bool
	trees   []*ruleNode
	levels  int
}

// granted returns nil if the client does not go by roles.
func (r *Rights) granted() *grant {
	table := r.policy.accounts
	if table == nil {
		return nil
	}
	g := r.grant.Load()
	if g == nil || g.version != table.version.Load() {
		g = table.grantFor(r.names.text[userName])
		r.grant.Store(g)
	}
	if !g.account {
		return nil
	}
	return g
}

func (t *Accounts) grantFor(user string) *grant {
	t.mu.Lock()
	defer t.mu.Unlock()
	holder, found := t.accounts.Get(user)
	key := "\x00" // which no role's name holds
	if found {
		key = strings.Join(holder.Roles, "\x00")
	}
	if g := t.grants[key]; g != nil {
		return g
	}
	g := &grant{version: t.version.Load(), account: found}
	for i := 0; found && i < len(holder.Roles); i++ {
		role := t.Role(holder.Roles[i])
		if role == nil { // as when two brokers' tables have been merged; its denials are unknown
			g.trees = nil
			break
		}
		g.trees, g.levels = append(g.trees, &role.tree), max(g.levels, role.levels)
	}
	if t.grants == nil {
		t.grants = make(map[string]*grant)
	}
	t.grants[key] = g
	return g
}

func (g *grant) match(topic string, names *names) (found access) {
	for _, tree := range g.trees {
		found |= tree.match(topic, names)
	}
	return found
}
