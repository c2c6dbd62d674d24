package operations

import (
	"context"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/broker"
)

// Tokens returns the operators' tokens as this node last knew them, ready or not.
func (o *Operations) Tokens() *tokens.Table { return o.broker.Tokens() }

// A tokenChange holds no secret, so none passes through Redis.
type tokenChange struct {
	Name string `json:"name"`
	// Token is nil to remove it.
	Token   *tokens.Token `json:"token,omitempty"`
	Replace bool          `json:"replace,omitempty"`
}

// AddToken puts a token in force on every node, and reports whether it has replaced one.
func (o *Operations) AddToken(ctx context.Context, token tokens.Token, replace bool) (replaced bool, _ error) {
	return o.calls.setToken.Edit(ctx, tokenChange{Name: token.Name, Token: &token, Replace: replace})
}

// RemoveToken ends a token on every node.
func (o *Operations) RemoveToken(ctx context.Context, name string) error {
	_, err := o.calls.setToken.Edit(ctx, tokenChange{Name: name})
	return err
}

func (o *Operations) setTokenHere(ctx context.Context, change tokenChange) (existed bool, err error) {
	err = o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		switch _, existed = o.Tokens().Named(change.Name); {
		case change.Token == nil && !existed:
			return notFound("there is no token %.80q", tokens.Redact(change.Name))
		case change.Token != nil && existed && !change.Replace:
			return conflict("there is a token %q already; choose another name, or remove that one first", change.Name)
		case !existed && o.Tokens().Len() >= tokens.Max:
			return conflict("%d tokens are the limit; remove some first", tokens.Max)
		}
		w.SetToken(change.Name, change.Token)
		return nil
	})
	return existed, err
}
