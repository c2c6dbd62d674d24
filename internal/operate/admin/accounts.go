package admin

import (
	"context"
	"maps"
	"slices"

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
	return c.broker.Accounts(c.accountQuery()), nil
}

func getAccount(c *call) (api.Account, error) { return c.broker.Account(c.id) }

// noteAccount names each field, so that a new one is never noted unasked.
func noteAccount(c *call, change api.AccountChange) {
	if change.Roles != nil {
		note(c, "roles", change.Roles)
	}
	if change.Disabled != nil {
		note(c, "disabled", change.Disabled)
	}
	if change.ClientID != nil {
		note(c, "client_id", change.ClientID)
	}
	note(c, "login_changed", change.Password != nil || change.PasswordHash != nil)
}

func putAccount(c *call, change api.AccountChange) (api.Account, error) {
	noteAccount(c, change)
	if err := c.broker.PutAccounts(c.Context(), api.AccountBatch{Accounts: map[string]api.AccountChange{c.id: change}}); err != nil {
		return api.Account{}, err
	}
	return getAccount(c)
}

func patchAccount(c *call, change api.AccountChange) (api.Account, error) {
	noteAccount(c, change)
	if err := c.broker.PatchAccount(c.Context(), c.id, change); err != nil {
		return api.Account{}, err
	}
	return getAccount(c)
}

// notedAccounts is how many of a batch the audit trail shows.
const notedAccounts = 20

func putAccounts(c *call) error {
	batch, err := readBody[api.AccountBatch](c)
	if err != nil {
		return err
	}
	given := make(map[string]*[]string)
	for name, change := range batch.Accounts {
		if len(given) < notedAccounts {
			given[name] = change.Roles
		}
	}
	note(c, "accounts", len(batch.Accounts))
	note(c, "account_roles", given)
	note(c, "roles", slices.Sorted(maps.Keys(batch.Roles)))
	return c.broker.PutAccounts(c.Context(), batch)
}

func removeAccount(c *call) error { return c.broker.RemoveAccount(c.Context(), c.id) }

func listRoles(c *call) (api.Page[api.Role], error) { return c.broker.Roles(c.accountQuery()), nil }

func getRole(c *call) (api.Role, error) { return c.broker.Role(c.id) }

func putRole(c *call, role api.Role) (api.Role, error) {
	note(c, "rules", role.Rules)
	if err := c.broker.PutAccounts(c.Context(), api.AccountBatch{Roles: map[string]api.Role{c.id: role}}); err != nil {
		return api.Role{}, err
	}
	return getRole(c)
}

func removeRole(c *call) error { return c.broker.RemoveRole(c.Context(), c.id) }
