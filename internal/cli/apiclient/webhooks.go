package apiclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/heirmq/heirmq/internal/api"
)

// Webhooks lists the webhooks.
func (c *Client) Webhooks(ctx context.Context) iter.Seq2[api.Webhook, error] {
	return list[api.Webhook](ctx, c, "webhooks", url.Values{})
}

// Webhook returns one webhook.
func (c *Client) Webhook(ctx context.Context, id string) (api.Webhook, error) {
	return get[api.Webhook](ctx, c, "webhooks"+segment(id))
}

// SetWebhook makes a webhook, or changes one and keeps its queue.
func (c *Client) SetWebhook(ctx context.Context, id string, settings api.WebhookSettings) (api.Webhook, error) {
	return send[api.Webhook](ctx, c, http.MethodPut, "webhooks"+segment(id), settings)
}

// RemoveWebhook discards a webhook and its queue.
func (c *Client) RemoveWebhook(ctx context.Context, id string) error {
	return c.remove(ctx, "webhooks"+segment(id))
}
