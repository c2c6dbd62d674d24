package apiclient

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"net/url"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
)

// Tags returns a client's tags, which may be none.
func (c *Client) Tags(ctx context.Context, id string) (tag.Set, error) {
	return get[tag.Set](ctx, c, clientRoute(id, "/tags"))
}

// SetTags replaces a client's tags.
func (c *Client) SetTags(ctx context.Context, id string, tags tag.Set) error {
	if tags.Empty() {
		return c.remove(ctx, clientRoute(id, "/tags"))
	}
	_, err := send[tag.Set](ctx, c, http.MethodPut, clientRoute(id, "/tags"), tags)
	return err
}

// PatchTags changes some of a client's keys at one instant, and returns all its tags.
func (c *Client) PatchTags(ctx context.Context, id string, patch tag.Patch) (tag.Set, error) {
	return send[tag.Set](ctx, c, http.MethodPatch, clientRoute(id, "/tags"), patch)
}

func tagQuery(key, value string) url.Values {
	query := url.Values{}
	if key != "" {
		query.Set("key", key)
	}
	if value != "" {
		query.Set("value", value)
	}
	return query
}

// TagRows lists the clients that have key with value. Either may be empty for any.
func (c *Client) TagRows(ctx context.Context, key, value string) iter.Seq2[api.TagRow, error] {
	return list[api.TagRow](ctx, c, "tags", tagQuery(key, value))
}

// ExportTags is TagRows at one instant. A table may be larger than any other
// answer, so only the timeout bounds it.
func (c *Client) ExportTags(ctx context.Context, key, value string) ([]api.TagRow, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	body, err := c.open(ctx, http.MethodGet, "tags/export?"+tagQuery(key, value).Encode(), nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	var table api.Page[api.TagRow]
	if err := json.NewDecoder(body).Decode(&table); err != nil {
		return nil, c.unanswered(err)
	}
	return table.Items, nil
}

// EditTags applies a JSON object of client ids and their tags, all or nothing.
func (c *Client) EditTags(ctx context.Context, edits io.Reader) error {
	_, err := call[nothing](ctx, c, http.MethodPost, "tags", edits)
	return err
}

// MoveTags takes values from one client to another, at one instant.
func (c *Client) MoveTags(ctx context.Context, move api.TagMove) error {
	_, err := send[nothing](ctx, c, http.MethodPost, "tags/move", move)
	return err
}

// BalanceTags spreads a key's values over workers.
func (c *Client) BalanceTags(ctx context.Context, request api.TagBalance) (tag.Plan, error) {
	return send[tag.Plan](ctx, c, http.MethodPost, "tags/balance", request)
}

// Gaps lists the publishers whose messages reach no tagged subscriber.
func (c *Client) Gaps(ctx context.Context) iter.Seq2[api.Gap, error] {
	return list[api.Gap](ctx, c, "tags/coverage", url.Values{})
}

// TagKeys returns the keys on which all of a client's plain filters match.
func (c *Client) TagKeys(ctx context.Context, id string) ([]string, error) {
	return get[[]string](ctx, c, clientRoute(id, "/tag-keys"))
}

// SetTagKeys sets those keys, and returns them as stored.
func (c *Client) SetTagKeys(ctx context.Context, id string, keys []string) ([]string, error) {
	return send[[]string](ctx, c, http.MethodPut, clientRoute(id, "/tag-keys"), keys)
}

// ClearTagKeys withdraws the keys that an operator set.
func (c *Client) ClearTagKeys(ctx context.Context, id string) error {
	return c.remove(ctx, clientRoute(id, "/tag-keys"))
}
