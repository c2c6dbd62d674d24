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

func listWebhooks(c *call) (api.Page[api.Webhook], error) {
	page, err := c.webhooks().Webhooks(c.Context(), c.paging)
	for i := range page.Items {
		page.Items[i] = c.shownWebhook(page.Items[i])
	}
	return page, err
}

func getWebhook(c *call) (api.Webhook, error) {
	hook, err := c.webhooks().Webhook(c.Context(), c.id)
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

func putWebhook(c *call, settings api.WebhookSettings) (api.Webhook, error) {
	note(c, "server", serverOf(settings.URL))
	note(c, "filters", slices.DeleteFunc(append([]string{settings.Filter}, settings.Filters...), func(filter string) bool { return filter == "" }))
	note(c, "has_authorization", settings.Authorization != "")
	return c.webhooks().SetWebhook(c.Context(), c.id, settings)
}

func removeWebhook(c *call) error {
	return c.webhooks().RemoveWebhook(c.Context(), c.id)
}
