package broker

import (
	"iter"
	"time"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/store"
)

// Accounts is the table of accounts and roles.
func (b *Broker) Accounts() *auth.Accounts { return b.accounts }

// SetAccounts replaces roles and accounts on every node, under the exclusive state lock. Nil deletes one.
func (w *Worker) SetAccounts(roles map[string]*auth.Role, accounts map[string]*auth.Account) {
	rows := make([]Row, 0, len(roles)+len(accounts))
	for name, role := range roles {
		w.applyRole(name, role)
		rows = append(rows, Row{Table: store.TableRoles, Key: name, Value: roleTable{}.encode(w.broker, name)})
	}
	for name, to := range accounts {
		w.applyAccount(name, to)
		rows = append(rows, Row{Table: store.TableAccounts, Key: name, Value: accountTable{}.encode(w.broker, name)})
	}
	w.shareRows(rows...)
}

// accountChanges gathers what one hold of the state lock has changed, so that sessions are
// judged once, and by the whole of a batch.
type accountChanges struct {
	users   map[string]bool
	roles   bool
	deleted bool
}

func (w *Worker) changingAccounts() *accountChanges {
	if w.accountChanges == nil {
		w.accountChanges = &accountChanges{users: make(map[string]bool)}
	}
	return w.accountChanges
}

func (w *Worker) applyAccount(name string, to *auth.Account) {
	w.broker.accounts.SetAccount(name, to)
	changes := w.changingAccounts()
	changes.users[name] = true
	changes.deleted = changes.deleted || to == nil && w.broker.settings.Policy.Anywhere(func(p *auth.Policy) bool { return p.TakesAccounts() && p.MayKnow(name) })
}

func (w *Worker) applyRole(name string, to *auth.Role) {
	w.broker.accounts.SetRole(name, to)
	w.changingAccounts().roles = true
}

// settleAccounts closes the connections whose logins no longer hold. Rights need no visit, since
// they follow the table by themselves.
func (w *Worker) settleAccounts() {
	b, changes := w.broker, w.accountChanges
	w.accountChanges = nil
	var judged []*Session // first, since closing one changes the list of users
	for user := range changes.users {
		if online := b.users.Of(user); online != nil {
			for _, s := range online.Values() {
				if s.local != nil {
					judged = append(judged, s.local)
				}
			}
		}
	}
	for c := range b.extension.EndpointSessions() {
		if changes.roles || changes.users[c.User] {
			judged = append(judged, c)
		}
	}
	for _, c := range judged {
		c.rejudge(w)
		c.RecheckLogin(w)
	}
	// A name that another method can prove outlasts its account, but the wills that were under its roles must not.
	if changes.deleted {
		for _, c := range b.sessions {
			if c.Will != nil && c.conn == nil && changes.users[c.User] && b.accounts.Account(c.User) == nil && c.Policy(b).TakesAccounts() {
				c.refuseWill(w)
			}
		}
	}
	b.timers.Advance(&b.rightsTimer, w.now.Add(rightsReviewDelay))
}

// rightsReviewDelay lets one review serve a run of changes.
const rightsReviewDelay = 100 * time.Millisecond

// rightsReview offers successors again what they have had no right to read.
type rightsReview struct{}

func (rightsReview) due(w *Worker) {
	w.broker.successions.participants.Scan(func(_ string, s *Subscriber) bool {
		if c := s.local; c != nil && c.heir != nil {
			c.retry(w)
		}
		return true
	})
}

type accountTable struct{}

func (accountTable) decode(name string, value []byte) (func(*Worker), error) {
	var to *auth.Account
	stored, err := decodeJSON[account.Account](value)
	if stored != nil && err == nil {
		to, err = auth.NewAccount(*stored)
	}
	return func(w *Worker) { w.applyAccount(name, to) }, err
}

func (accountTable) encode(b *Broker, name string) []byte {
	if found := b.accounts.Account(name); found != nil {
		return mustJSON(found.Account)
	}
	return nil
}

func (accountTable) keys(b *Broker) iter.Seq[string] { return keysOf(b.accounts.All()) }

type roleTable struct{}

func (roleTable) decode(name string, value []byte) (func(*Worker), error) {
	var to *auth.Role
	stored, err := decodeJSON[account.Role](value)
	if stored != nil && err == nil {
		if err = stored.Check(); err == nil {
			to = auth.NewRole(*stored)
		}
	}
	return func(w *Worker) { w.applyRole(name, to) }, err
}

func (roleTable) encode(b *Broker, name string) []byte {
	if found := b.accounts.Role(name); found != nil {
		return mustJSON(found.Role)
	}
	return nil
}

func (roleTable) keys(b *Broker) iter.Seq[string] { return keysOf(b.accounts.Roles()) }

func keysOf[V any](table *btree.Map[string, V]) iter.Seq[string] {
	return func(yield func(string) bool) {
		table.Scan(func(key string, _ V) bool { return yield(key) })
	}
}
