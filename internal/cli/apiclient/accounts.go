package apiclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/api"
)

func accountQuery(query api.AccountQuery) url.Values {
	values := url.Values{}
	if query.Search != "" {
		values.Set("search", query.Search)
	}
	if query.Role != "" {
		values.Set("role", query.Role)
	}
	return values
}

// Accounts lists the accounts. It ignores the query's paging.
func (c *Client) Accounts(ctx context.Context, query api.AccountQuery) iter.Seq2[api.Account, error] {
	return list[api.Account](ctx, c, "accounts", accountQuery(query))
}

// Account returns one account.
func (c *Client) Account(ctx context.Context, name string) (api.Account, error) {
	return get[api.Account](ctx, c, "accounts"+segment(name))
}

// PutAccount makes an account, or replaces one.
func (c *Client) PutAccount(ctx context.Context, name string, change api.AccountChange) (api.Account, error) {
	return send[api.Account](ctx, c, http.MethodPut, "accounts"+segment(name), change)
}

// PatchAccount changes the fields that are given, of an account that exists.
func (c *Client) PatchAccount(ctx context.Context, name string, change api.AccountChange) (api.Account, error) {
	return send[api.Account](ctx, c, http.MethodPatch, "accounts"+segment(name), change)
}

// RemoveAccount deletes an account.
func (c *Client) RemoveAccount(ctx context.Context, name string) error {
	return c.remove(ctx, "accounts"+segment(name))
}

// PutAccounts puts several roles and accounts, all or nothing.
func (c *Client) PutAccounts(ctx context.Context, batch api.AccountBatch) error {
	_, err := send[nothing](ctx, c, http.MethodPost, "accounts", batch)
	return err
}

// Roles lists the roles whose names hold search.
func (c *Client) Roles(ctx context.Context, search string) iter.Seq2[api.Role, error] {
	return list[api.Role](ctx, c, "roles", accountQuery(api.AccountQuery{Search: search}))
}

// Role returns one role.
func (c *Client) Role(ctx context.Context, name string) (api.Role, error) {
	return get[api.Role](ctx, c, "roles"+segment(name))
}

// PutRole makes a role, or replaces its rules.
func (c *Client) PutRole(ctx context.Context, name string, rules []account.Rule) (api.Role, error) {
	return send[api.Role](ctx, c, http.MethodPut, "roles"+segment(name), api.Role{Rules: rules})
}

// RemoveRole deletes a role that no account has.
func (c *Client) RemoveRole(ctx context.Context, name string) error {
	return c.remove(ctx, "roles"+segment(name))
}
