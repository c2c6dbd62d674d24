package admin

import (
	"context"

	"github.com/heirmq/heirmq/internal/api"
)

// Webhooks keeps the webhooks of the whole cluster.
type Webhooks interface {
	Webhooks(context.Context, api.Paging) (api.Page[api.Webhook], error)
	Webhook(ctx context.Context, id string) (api.Webhook, error)
	SetWebhook(ctx context.Context, id string, settings api.WebhookSettings) (api.Webhook, error)
	RemoveWebhook(ctx context.Context, id string) error
}

func (s *Server) listWebhooks(c *call) (api.Page[api.Webhook], error) {
	return s.options.Webhooks.Webhooks(c.Context(), c.paging)
}

func (s *Server) getWebhook(c *call) (api.Webhook, error) {
	return s.options.Webhooks.Webhook(c.Context(), c.id)
}

func (s *Server) putWebhook(c *call, settings api.WebhookSettings) (api.Webhook, error) {
	return s.options.Webhooks.SetWebhook(c.Context(), c.id, settings)
}

func (s *Server) removeWebhook(c *call) error {
	return s.options.Webhooks.RemoveWebhook(c.Context(), c.id)
}
