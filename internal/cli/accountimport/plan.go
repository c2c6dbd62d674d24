package accountimport

import (
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/api"
)

// maxBatchBytes is well within the API's limit for a body.
const maxBatchBytes = 2 << 20

// A Plan says what an import would do to the accounts and roles that a broker has.
type Plan struct {
	Accounts, Roles Names
	// Shared are those of the different roles that an account outside the files has.
	Shared []string
	result *Result
}

// Names are sorted.
type Names struct {
	// New are not at the broker.
	New []string
	// Same are there as the files have them. An account's password may still differ,
	// since no answer of the broker holds a hash.
	Same      []string
	Different []string
}

// Compare takes all the broker's roles and accounts.
func (r *Result) Compare(roles iter.Seq2[api.Role, error], accounts iter.Seq2[api.Account, error]) (plan Plan, err error) {
	plan.result = r
	plan.Roles, err = compare(r.Roles, roles, func(role api.Role) string { return role.Name }, sameRole)
	if err != nil {
		return plan, err
	}
	heldByOthers := map[string]bool{}
	plan.Accounts, err = compare(r.Accounts, accounts, func(a api.Account) string {
		if _, imported := r.Accounts[a.Name]; !imported {
			for _, role := range a.Roles {
				heldByOthers[role] = true
			}
		}
		return a.Name
	}, sameAccount)
	plan.Shared = slices.DeleteFunc(slices.Clone(plan.Roles.Different), func(role string) bool { return !heldByOthers[role] })
	return plan, err
}

func compare[Imported, Existing any](
	imported map[string]Imported, existing iter.Seq2[Existing, error], nameOf func(Existing) string, same func(Imported, Existing) bool,
) (names Names, _ error) {
	isSame := map[string]bool{}
	for theirs, err := range existing {
		if err != nil {
			return names, err
		}
		name := nameOf(theirs)
		if ours, found := imported[name]; found {
			isSame[name] = same(ours, theirs)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(imported)) {
		switch same, exists := isSame[name]; {
		case !exists:
			names.New = append(names.New, name)
		case same:
			names.Same = append(names.Same, name)
		default:
			names.Different = append(names.Different, name)
		}
	}
	return names, nil
}

func sameRole(ours account.Role, theirs api.Role) bool {
	sorted := func(rules []account.Rule) []account.Rule {
		return slices.SortedFunc(slices.Values(rules), func(a, b account.Rule) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Allow, b.Allow), cmp.Compare(a.Deny, b.Deny))
		})
	}
	return slices.Equal(sorted(ours.Rules), sorted(theirs.Rules))
}

func sameAccount(ours account.Account, theirs api.Account) bool {
	return slices.Equal(ours.Roles, account.SortedRoles(theirs.Roles)) && ours.Disabled == theirs.Disabled &&
		ours.ClientID == theirs.ClientID && (ours.Hash == "" || theirs.HasPassword)
}

// Batches yields the requests that carry out the plan, the roles first. Only with
// replace do they touch what the broker has. An account that the files give no
// password keeps the one that it has.
func (p Plan) Batches(replace bool) iter.Seq[api.AccountBatch] {
	roles, accounts := p.Roles.New, p.Accounts.New
	if replace {
		roles, accounts = slices.Concat(roles, p.Roles.Different), slices.Concat(accounts, p.Accounts.Different, p.Accounts.Same)
	}
	return func(yield func(api.AccountBatch) bool) {
		batch, bytes := newBatch(), 0
		// makeRoom sends the batch on if an entry of this size would not fit.
		makeRoom := func(size int) (goOn bool) {
			if entries := len(batch.Roles) + len(batch.Accounts); entries == account.MaxBatch || entries > 0 && bytes+size > maxBatchBytes {
				full := batch
				batch, bytes = newBatch(), size
				return yield(full)
			}
			bytes += size
			return true
		}
		for _, name := range roles {
			role := api.Role{Rules: p.result.Roles[name].Rules}
			if !makeRoom(encodedSize(name) + encodedSize(role)) {
				return
			}
			batch.Roles[name] = role
		}
		for _, name := range accounts {
			change := changeTo(p.result.Accounts[name])
			if !makeRoom(encodedSize(name) + encodedSize(change)) {
				return
			}
			batch.Accounts[name] = change
		}
		if bytes > 0 {
			yield(batch)
		}
	}
}

func newBatch() api.AccountBatch {
	return api.AccountBatch{Roles: map[string]api.Role{}, Accounts: map[string]api.AccountChange{}}
}

func changeTo(a account.Account) api.AccountChange {
	change := api.AccountChange{Roles: new(append([]string{}, a.Roles...)), Disabled: &a.Disabled, ClientID: &a.ClientID}
	if a.Hash != "" {
		change.PasswordHash = &a.Hash
	}
	return change
}

func encodedSize[T any](value T) int {
	encoded, _ := json.Marshal(value) // strings, lists and flags always encode
	return len(encoded) + 1
}
