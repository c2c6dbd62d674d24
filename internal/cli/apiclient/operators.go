package apiclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/heirmq/heirmq/internal/api"
)

// Tokens lists the named tokens.
func (c *Client) Tokens(ctx context.Context) iter.Seq2[api.Token, error] {
	return list[api.Token](ctx, c, "tokens", url.Values{})
}

// AddToken makes a token under a name that is free. The answer has its secret.
func (c *Client) AddToken(ctx context.Context, settings api.TokenSettings) (api.Token, error) {
	return send[api.Token](ctx, c, http.MethodPost, "tokens", settings)
}

// RemoveToken ends a token.
func (c *Client) RemoveToken(ctx context.Context, name string) error {
	return c.remove(ctx, "tokens"+segment(name))
}

// Audit returns one page of the audit trail.
func (c *Client) Audit(ctx context.Context, query api.AuditQuery) (api.AuditPage, error) {
	values := url.Values{
		"kind": {string(query.Kind)}, "search": {query.Search}, "after": {query.After}, "limit": {strconv.Itoa(min(query.Limit, pageItems))},
	}
	page, err := get[api.AuditPage](ctx, c, "audit?"+values.Encode())
	if err == nil && page.Next != "" && page.Next == query.After {
		err = c.foreign("the same page twice")
	}
	return page, err
}
