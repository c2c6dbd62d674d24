package admin

import (
	"context"
	"encoding/json"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/api"
)

type accounts interface {
	Accounts(api.AccountQuery) api.Page[api.Account]
	Account(name string) (api.Account, error)
	PutAccounts(context.Context, api.AccountBatch) error
	PatchAccount(ctx context.Context, name string, change api.AccountChange) error
	RemoveAccount(ctx context.Context, name string) error
	Roles(api.AccountQuery) api.Page[api.Role]
	Role(name string) (api.Role, error)
	RemoveRole(ctx context.Context, name string) error
}

func (c *call) accountQuery() api.AccountQuery {
	return api.AccountQuery{Paging: c.paging, Search: c.query.Get("search"), Role: c.query.Get("role")}
}

func listAccounts(c *call) (api.Page[api.Account], error) {
	return c.broker().Accounts(c.accountQuery()), nil
}

func getAccount(c *call) (api.Account, error) { return c.broker().Account(c.id) }

// A notedAccount names each field of a change that the audit trail shows, so that a new one is never noted unasked.
type notedAccount struct {
	Roles        *[]string `json:"roles,omitempty"`
	Disabled     *bool     `json:"disabled,omitempty"`
	ClientID     *string   `json:"client_id,omitempty"`
	LoginChanged bool      `json:"login_changed"`
}

func notedAccountOf(change api.AccountChange) notedAccount {
	return notedAccount{change.Roles, change.Disabled, change.ClientID, change.Password != nil || change.PasswordHash != nil}
}

func noteAccount(c *call, change api.AccountChange) {
	encoded, _ := json.Marshal(notedAccountOf(change)) // text and flags always encode
	_ = json.Unmarshal(encoded, &c.audit.entry.Detail) // which adds each field
}

func putAccount(c *call, change api.AccountChange) (api.Account, error) {
	noteAccount(c, change)
	if err := c.broker().PutAccounts(c.Context(), api.AccountBatch{Accounts: map[string]api.AccountChange{c.id: change}}); err != nil {
		return api.Account{}, err
	}
	return getAccount(c)
}

func patchAccount(c *call, change api.AccountChange) (api.Account, error) {
	noteAccount(c, change)
	if err := c.broker().PatchAccount(c.Context(), c.id, change); err != nil {
		return api.Account{}, err
	}
	return getAccount(c)
}

func putAccounts(c *call) error {
	batch, err := readBody[api.AccountBatch](c)
	if err != nil {
		return err
	}
	// A larger batch is refused whole, and would only flood the log.
	if len(batch.Accounts)+len(batch.Roles) <= account.MaxBatch {
		changes, rules := make(map[string]notedAccount), make(map[string][]account.Rule)
		for name, change := range batch.Accounts {
			changes[name] = notedAccountOf(change)
		}
		for name, role := range batch.Roles {
			rules[name] = role.Rules
		}
		noteBatch(c, "accounts", changes)
		noteBatch(c, "roles", rules)
	}
	return c.broker().PutAccounts(c.Context(), batch)
}

func removeAccount(c *call) error { return c.broker().RemoveAccount(c.Context(), c.id) }

func listRoles(c *call) (api.Page[api.Role], error) { return c.broker().Roles(c.accountQuery()), nil }

func getRole(c *call) (api.Role, error) { return c.broker().Role(c.id) }

func putRole(c *call, role api.Role) (api.Role, error) {
	note(c, "rules", role.Rules)
	if err := c.broker().PutAccounts(c.Context(), api.AccountBatch{Roles: map[string]api.Role{c.id: role}}); err != nil {
		return api.Role{}, err
	}
	return getRole(c)
}

func removeRole(c *call) error { return c.broker().RemoveRole(c.Context(), c.id) }
