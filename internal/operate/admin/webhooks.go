package admin

import (
	"context"
	"net/url"
	"slices"

	"github.com/heirmq/heirmq/internal/access/tokens"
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
	page, err := s.options.Webhooks.Webhooks(c.Context(), c.paging)
	for i := range page.Items {
		page.Items[i] = c.shownWebhook(page.Items[i])
	}
	return page, err
}

func (s *Server) getWebhook(c *call) (api.Webhook, error) {
	hook, err := s.options.Webhooks.Webhook(c.Context(), c.id)
	return c.shownWebhook(hook), err
}

func (c *call) shownWebhook(hook api.Webhook) api.Webhook {
	if c.caller.role != tokens.Admin {
		hook.URL = serverOf(hook.URL)
	}
	return hook
}

// serverOf leaves out all of a URL that may be a secret: many services take the path for a password.
func serverOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return ""
	}
	return parsed.Scheme + "://" + parsed.Host + "/…"
}

func (s *Server) putWebhook(c *call, settings api.WebhookSettings) (api.Webhook, error) {
	note(c, "server", serverOf(settings.URL))
	note(c, "filters", slices.DeleteFunc(append([]string{settings.Filter}, settings.Filters...), func(filter string) bool { return filter == "" }))
	note(c, "has_authorization", settings.Authorization != "")
	return s.options.Webhooks.SetWebhook(c.Context(), c.id, settings)
}

func (s *Server) removeWebhook(c *call) error {
	return s.options.Webhooks.RemoveWebhook(c.Context(), c.id)
}
