package auth

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// rolesAllow is the manual's account of roles, for plain names.
func rolesAllow(rules []account.Rule, action Action, name string) (allowed bool) {
	for _, rule := range rules {
		if !topic.Match(strings.NewReplacer("%u", "ann", "%c", "pump").Replace(rule.Topic), name) {
			continue
		}
		if strings.Contains(string(rule.Deny), action.String()) {
			return false
		}
		allowed = allowed || strings.Contains(string(rule.Allow), action.String())
	}
	return allowed
}

func drawLevels(dice *rand.Rand, choices ...string) string {
	levels := make([]string, 1+dice.IntN(3))
	for i := range levels {
		levels[i] = choices[dice.IntN(len(choices))]
	}
	return strings.Join(levels, "/")
}

func drawRole(dice *rand.Rand) (role account.Role) {
	for range dice.IntN(4) {
		rule := account.Rule{Topic: drawLevels(dice, "a", "ann", "+", "%u", "%c", "$SYS") + []string{"", "/#"}[dice.IntN(2)]}
		access := []account.Access{account.Read, account.Write, account.ReadWrite}[dice.IntN(3)]
		if dice.IntN(3) == 0 {
			rule.Deny = access
		} else {
			rule.Allow = access
		}
		role.Rules = append(role.Rules, rule)
	}
	return role
}

// One session's rights are kept throughout, so they must follow each change.
func TestRightsFollowTheRolesAsTheModelSays(t *testing.T) {
	dice, table := rand.New(rand.NewPCG(1, 0)), NewAccounts()
	rights := (&Policy{takesAccounts: true}).WithAccounts(table).Rights("pump", "ann")
	for i := range 3 {
		table.SetRole(fmt.Sprint(i), NewRole(account.Role{}))
	}
	table.SetAccount("ann", &Account{})
	allowed := 0
	for range 2000 {
		if dice.IntN(2) == 0 {
			table.SetRole(fmt.Sprint(dice.IntN(3)), NewRole(drawRole(dice)))
		} else {
			roles := account.SortedRoles([]string{fmt.Sprint(dice.IntN(3)), fmt.Sprint(dice.IntN(3))})
			table.SetAccount("ann", &Account{Account: account.Account{Roles: roles}})
		}
		var rules []account.Rule
		for _, role := range table.Account("ann").Roles {
			rules = append(rules, table.Role(role).Rules...)
		}
		for range 10 {
			name, action := drawLevels(dice, "a", "b", "ann", "pump", "$SYS"), Action(dice.IntN(2))
			want := rolesAllow(rules, action, name)
			if got := rights.Check(action, name); (got == Allow) != want {
				t.Fatalf("%v %s under %v: got %v", action, name, rules, got)
			}
			if want && action == Read {
				if allowed++; rights.CheckFilter(name+"/#") != Allow {
					t.Fatalf("%s/# is unreadable under %v", name, rules)
				}
			}
		}
	}
	if allowed == 0 {
		t.Error("nothing was allowed")
	}
}

func TestAnAccountWithAMissingRoleHasNoRights(t *testing.T) {
	table := NewAccounts()
	table.SetRole("all", NewRole(account.Role{Rules: []account.Rule{{Allow: account.Read, Topic: "#"}}}))
	table.SetAccount("ann", &Account{Account: account.Account{Roles: []string{"all", "discreet"}}})
	if got := (&Policy{takesAccounts: true}).WithAccounts(table).Rights("pump", "ann").Check(Read, "secret"); got != Deny {
		t.Errorf("got %v", got)
	}
}
