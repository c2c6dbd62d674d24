package auth

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/access/account"
)

// Accounts holds a broker's accounts and roles, for the Policies that [Policy.WithAccounts] gives.
// The broker changes it under its exclusive state lock, and calls the other exported methods under
// either. The mutex is for logins and rights, which have no such lock.
type Accounts struct {
	mu       sync.Mutex
	accounts btree.Map[string, *Account]
	roles    btree.Map[string, *Role]
	holders  map[string]int // of each role
	bytes    int64

	// version grows with each change. That outdates every grant, so no change visits the sessions.
	version atomic.Uint64
	// grants are those of this version, by their list of roles.
	grants map[string]*grant

	decoySeed   maphash.Seed
	acceptedKey []byte
}

// NewAccounts returns an empty table.
func NewAccounts() *Accounts {
	return &Accounts{holders: make(map[string]int), decoySeed: maphash.MakeSeed(), acceptedKey: randomBytes(sha256.Size)}
}

// An Account is ready to be put in the table, where it does not change.
type Account struct {
	account.Account
	password *passwordEntry // nil without a hash
}

// NewAccount reads an account's hash.
func NewAccount(defined account.Account) (*Account, error) {
	if defined.Hash == "" {
		return &Account{Account: defined}, nil
	}
	hash, err := parseHash(defined.Hash)
	if errors.Is(err, errHashForm) {
		err = errors.New("it is not a whole $6$, $7$ or $argon2id$ hash")
	}
	if err != nil {
		return nil, fmt.Errorf("password_hash: %w", err)
	}
	return &Account{Account: defined, password: &passwordEntry{hash: hash}}, nil
}

// Bytes is about what it takes in the table under a name; 0 for nil.
func (a *Account) Bytes(name string) int64 {
	if a == nil {
		return 0
	}
	const ownBytes, roleBytes = 320, 16
	bytes := ownBytes + len(name) + 2*len(a.Hash) + len(a.ClientID)
	for _, role := range a.Roles {
		bytes += roleBytes + len(role)
	}
	return int64(bytes)
}

// KeepPassword gives it that of the account which it replaces.
func (a *Account) KeepPassword(old *Account) { a.Hash, a.password = old.Hash, old.password }

// HashPassword returns the hash for an account's new password. If that is the password of the old
// account, which may be nil, it is the old hash, so that nobody is disconnected. It is slow.
func HashPassword(password string, old *Account) (string, error) {
	if password == "" || len(password) > maxStringBytes {
		return "", fmt.Errorf("a password is 1 to %d bytes", maxStringBytes)
	}
	if old != nil && old.password != nil && old.password.hash.matches([]byte(password)) {
		return old.Hash, nil
	}
	return newHash([]byte(password))
}

// Account returns nil if there is none. It takes a nil table for an empty one, and needs no lock.
func (t *Accounts) Account(name string) *Account {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	found, _ := t.accounts.Get(name)
	return found
}

// Role returns nil if there is none.
func (t *Accounts) Role(name string) *Role {
	found, _ := t.roles.Get(name)
	return found
}

// Bytes is that of all the accounts and roles.
func (t *Accounts) Bytes() int64 { return t.bytes }

// Holders counts the accounts that have a role.
func (t *Accounts) Holders(role string) int { return t.holders[role] }

// All is the accounts by name. Only the table may change it.
func (t *Accounts) All() *btree.Map[string, *Account] { return &t.accounts }

// Roles is the roles by name. Only the table may change it.
func (t *Accounts) Roles() *btree.Map[string, *Role] { return &t.roles }

// SetAccount adds or replaces an account; nil deletes it.
func (t *Accounts) SetAccount(name string, to *Account) {
	defer t.change()()
	var old *Account
	if to == nil {
		old, _ = t.accounts.Delete(name)
	} else {
		old, _ = t.accounts.Set(name, to)
		t.countHolder(to, 1)
	}
	if t.bytes += to.Bytes(name) - old.Bytes(name); old == nil {
		return
	}
	if t.countHolder(old, -1); to != nil && to.Hash == old.Hash {
		to.KeepPassword(old) // which remembers that its password has matched
	}
}

func (t *Accounts) countHolder(a *Account, step int) {
	for _, role := range a.Roles {
		if t.holders[role] += step; t.holders[role] == 0 {
			delete(t.holders, role)
		}
	}
}

// SetRole adds or replaces a role; nil deletes it.
func (t *Accounts) SetRole(name string, to *Role) {
	defer t.change()()
	if t.bytes += to.Bytes(name) - t.Role(name).Bytes(name); to == nil {
		t.roles.Delete(name)
	} else {
		t.roles.Set(name, to)
	}
}

func (t *Accounts) change() (end func()) {
	t.mu.Lock()
	t.version.Add(1)
	t.grants = nil
	return t.mu.Unlock
}

// hashDecoy spends on an unknown user what a known one costs.
func (t *Accounts) hashDecoy(user string, password []byte) {
	if t == nil {
		return
	}
	t.mu.Lock()
	_, decoy, _ := t.accounts.GetAt(int(maphash.String(t.decoySeed, user) % uint64(max(t.accounts.Len(), 1))))
	t.mu.Unlock()
	if decoy != nil && decoy.password != nil {
		decoy.password.hash.matches(password)
	}
}
