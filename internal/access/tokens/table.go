package tokens

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// Max is the most tokens that there may be, expired ones included.
const Max = 1000

// A Table holds the tokens. It has a lock of its own, which is a leaf, so that
// judging a request never waits for the broker. Its zero value is empty.
type Table struct {
	mu             sync.RWMutex
	byName, byHash map[string]Token
}

// Set puts a token under a name, in place of any that had it. Nil removes.
func (t *Table) Set(name string, token *Token) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byName == nil {
		t.byName, t.byHash = make(map[string]Token), make(map[string]Token)
	}
	delete(t.byHash, t.byName[name].Hash)
	if delete(t.byName, name); token != nil {
		t.byName[token.Name], t.byHash[token.Hash] = *token, *token
	}
}

// Named returns the token that has a name.
func (t *Table) Named(name string) (token Token, found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	token, found = t.byName[name]
	return token, found
}

// Find returns a secret's token, which may have expired. The time that it takes could
// tell something of a hash, but nothing of a secret.
func (t *Table) Find(secret string) (token Token, found bool) {
	hash := hashOf(secret)
	t.mu.RLock()
	defer t.mu.RUnlock()
	token, found = t.byHash[hash]
	return token, found
}

// Len counts the tokens.
func (t *Table) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.byName)
}

// All returns the tokens by name.
func (t *Table) All() []Token {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.SortedFunc(maps.Values(t.byName), func(a, b Token) int { return strings.Compare(a.Name, b.Name) })
}
