package operations

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
)

// Accounts lists them by name.
func (o *Operations) Accounts(query api.AccountQuery) api.Page[api.Account] {
	return pageOf(o.broker, o.broker.Accounts().All(), query.Paging, func(_ *broker.Worker, name string, a *auth.Account) (api.Account, bool) {
		return showAccount(name, a), strings.Contains(name, query.Search) && (query.Role == "" || slices.Contains(a.Roles, query.Role))
	})
}

// Account returns one.
func (o *Operations) Account(name string) (api.Account, error) {
	found := o.broker.Accounts().Account(name)
	if found == nil {
		return api.Account{}, noAccount(name)
	}
	return showAccount(name, found), nil
}

func noAccount(name string) error { return notFound("there is no account %.80q", name) }

func showAccount(name string, a *auth.Account) api.Account {
	return api.Account{Name: name, Roles: append([]string{}, a.Roles...), Disabled: a.Disabled, HasPassword: a.Hash != "", ClientID: a.ClientID}
}

// Roles lists them by name.
func (o *Operations) Roles(query api.AccountQuery) api.Page[api.Role] {
	return pageOf(o.broker, o.broker.Accounts().Roles(), query.Paging, func(_ *broker.Worker, name string, role *auth.Role) (api.Role, bool) {
		return o.showRole(name, role), strings.Contains(name, query.Search)
	})
}

// Role returns one.
func (o *Operations) Role(name string) (shown api.Role, err error) {
	o.broker.View(func(*broker.Worker) {
		if role := o.broker.Accounts().Role(name); role != nil {
			shown = o.showRole(name, role)
		} else {
			err = noRole(name)
		}
	})
	return shown, err
}

func noRole(name string) error { return notFound("there is no role %.80q", name) }

func (o *Operations) showRole(name string, role *auth.Role) api.Role {
	return api.Role{Name: name, Rules: append([]account.Rule{}, role.Rules...), Accounts: o.broker.Accounts().Holders(name)}
}

// PutAccounts makes or replaces roles and accounts. An account keeps its password unless it is given one.
func (o *Operations) PutAccounts(ctx context.Context, batch api.AccountBatch) error {
	return o.editAccounts(ctx, batch, false)
}

// PatchAccount changes the given fields of an account that exists.
func (o *Operations) PatchAccount(ctx context.Context, name string, change api.AccountChange) error {
	return o.editAccounts(ctx, api.AccountBatch{Accounts: map[string]api.AccountChange{name: change}}, true)
}

// editAccounts hashes the passwords here, so that none goes to another node.
func (o *Operations) editAccounts(ctx context.Context, batch api.AccountBatch, patch bool) error {
	if count := len(batch.Roles) + len(batch.Accounts); count > account.MaxBatch {
		return invalid("%d roles and accounts are over the limit of %d for one request", count, account.MaxBatch)
	}
	edit := accountEdit{Roles: batch.Roles, Accounts: make(map[string]api.AccountChange, len(batch.Accounts)), Patch: patch}
	for name, change := range batch.Accounts {
		if change.Password != nil && change.PasswordHash != nil {
			return invalid("account %.80q: give password or password_hash, not both", name)
		}
		if change.Password != nil {
			hash, err := auth.HashPassword(*change.Password, o.broker.Accounts().Account(name))
			if err != nil {
				return invalid("account %.80q: %v", name, err)
			}
			change.Password, change.PasswordHash = nil, &hash
		}
		if edit.Accounts[name] = change; ctx.Err() != nil {
			return ctx.Err()
		}
	}
	_, err := o.calls.editAccounts.Edit(ctx, edit)
	return err
}

// RemoveAccount deletes one, and closes its connections.
func (o *Operations) RemoveAccount(ctx context.Context, name string) error {
	_, err := o.calls.removeAccount.Edit(ctx, name)
	return err
}

func (o *Operations) removeAccountHere(ctx context.Context, name string) (struct{}, error) {
	return struct{}{}, o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		if o.broker.Accounts().Account(name) == nil {
			return noAccount(name)
		}
		w.SetAccounts(nil, map[string]*auth.Account{name: nil})
		return nil
	})
}

// RemoveRole deletes one that no account has. Taking it from them would lift its denials in silence.
func (o *Operations) RemoveRole(ctx context.Context, name string) error {
	_, err := o.calls.removeRole.Edit(ctx, name)
	return err
}

func (o *Operations) removeRoleHere(ctx context.Context, name string) (struct{}, error) {
	return struct{}{}, o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		table := o.broker.Accounts()
		if table.Role(name) == nil {
			return noRole(name)
		}
		if holders := table.Holders(name); holders > 0 {
			return conflict("role %.80q is in use, by %d of the accounts; take it from them first, or give it no rules", name, holders)
		}
		w.SetAccounts(map[string]*auth.Role{name: nil}, nil)
		return nil
	})
}

// warnOfUnusedAccounts is for a first account, which an operator may make before turning the method on.
func warnOfUnusedAccounts(w *broker.Worker) {
	if !w.Settings().Policy.Anywhere((*auth.Policy).TakesAccounts) {
		w.Log(slog.LevelWarn, "accounts are kept, but let nobody in until the setting accounts is on")
	}
}
