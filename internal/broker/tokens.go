package broker

import (
	"iter"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/store"
)

// Tokens returns the operators' tokens, for reading. That needs no state lock.
func (b *Broker) Tokens() *tokens.Table { return &b.tokens }

// SetToken changes a token on every node; nil removes it. It needs the exclusive state lock.
func (w *Worker) SetToken(name string, token *tokens.Token) {
	w.broker.tokens.Set(name, token)
	w.shareRows(Row{Table: store.TableTokens, Key: name, Value: tokenTable{}.encode(w.broker, name)})
}

type tokenTable struct{}

func (tokenTable) decode(name string, value []byte) (func(*Worker), error) {
	token, err := decodeJSON[tokens.Token](value)
	return func(w *Worker) { w.broker.tokens.Set(name, token) }, err
}

func (tokenTable) encode(b *Broker, name string) []byte {
	if token, known := b.tokens.Named(name); known {
		return mustJSON(token)
	}
	return nil
}

func (tokenTable) keys(b *Broker) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, token := range b.tokens.All() {
			if !yield(token.Name) {
				return
			}
		}
	}
}
