package webhook

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

const (
	maxIDBytes     = 256
	minSecretBytes = 16
	maxSecretBytes = 4096
)

// Webhooks is the operators' view of the webhooks of the whole cluster.
type Webhooks struct {
	Sessions func() *inprocess.Sessions
	Settings func() *httpcall.Settings
}

// Webhooks lists them by id.
func (w Webhooks) Webhooks(ctx context.Context, paging api.Paging) (api.Page[api.Webhook], error) {
	found, err := w.Sessions().Endpoints(ctx, inprocess.HookPrefix, paging)
	page := api.Page[api.Webhook]{Items: []api.Webhook{}, Next: found.Next}
	for _, info := range found.Items {
		page.Items = append(page.Items, webhookOf(info))
	}
	return page, err
}

// Webhook describes one.
func (w Webhooks) Webhook(ctx context.Context, id string) (api.Webhook, error) {
	info, err := w.Sessions().Endpoint(ctx, inprocess.HookPrefix+id)
	if err != nil {
		return api.Webhook{}, explain(err, id)
	}
	return webhookOf(&info), nil
}

// SetWebhook makes one or changes it, and moves it to this node.
func (w Webhooks) SetWebhook(ctx context.Context, id string, settings api.WebhookSettings) (api.Webhook, error) {
	if settings.Filter != "" {
		settings.Filters = append(slices.Clip(settings.Filters), settings.Filter)
	}
	if err := w.check(id, &settings); err != nil {
		return api.Webhook{}, &api.Error{Kind: api.ErrInvalid, Cause: err.Error()}
	}
	sessions := w.Sessions()
	old, err := sessions.Endpoint(ctx, inprocess.HookPrefix+id)
	if err != nil && !errors.Is(err, inprocess.ErrNoEndpoint) {
		return api.Webhook{}, err
	}
	if err == nil && old.Endpoint.Kind == "" { // so its secret is not known
		return api.Webhook{}, fmt.Errorf("the webhook is on node %s, which is down", old.Node)
	}
	var madeUp string
	if settings.Secret == "" && old.Endpoint.Secret == "" {
		madeUp = rand.Text()
	}
	stored, _ := json.Marshal(terms{Authorization: settings.Authorization}) // text always encodes
	port, err := sessions.Attach(ctx, connector.Operator, inprocess.Attachment{
		ClientID: inprocess.HookPrefix + id, Window: 1, Filters: settings.Filters,
		Endpoint: &inprocess.Endpoint{Kind: Kind, URL: settings.URL, Secret: cmp.Or(settings.Secret, old.Endpoint.Secret, madeUp), Terms: string(stored)},
	})
	if err != nil {
		return api.Webhook{}, explain(err, id)
	}
	connector.Adopt(port)
	hook, err := w.Webhook(ctx, id)
	hook.Secret = madeUp
	return hook, err
}

func (w Webhooks) check(id string, settings *api.WebhookSettings) error {
	switch secret := settings.Secret; {
	case len(id) > maxIDBytes || !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl):
		return fmt.Errorf("a webhook's id is up to %d bytes of UTF-8, with no control characters", maxIDBytes)
	case len(settings.Filters) == 0:
		return errors.New("give a filter, or a list of filters")
	case !slices.ContainsFunc(settings.Filters, bringsMessages):
		return errors.New("these filters would bring the webhook no message; add a topic filter, or ?all to its offer")
	case secret != "" && (len(secret) < minSecretBytes || len(secret) > maxSecretBytes):
		return fmt.Errorf("secret is %d to %d bytes; leave it out for a random one", minSecretBytes, maxSecretBytes)
	case len(settings.Authorization) > maxSecretBytes || !headerText(settings.Authorization):
		return fmt.Errorf("authorization is one line of ASCII, of up to %d bytes", maxSecretBytes)
	}
	if err := w.Settings().Client.Check(settings.URL); err != nil {
		return fmt.Errorf("url: %w", err)
	}
	return nil
}

// bringsMessages is false for a filter that only names successors or tag keys, or
// offers to inherit what other filters match. A malformed one is the broker's to refuse.
func bringsMessages(filter string) bool {
	if strings.HasPrefix(filter, succession.Prefix+"tags/") {
		return false
	}
	if !strings.HasPrefix(filter, succession.Prefix) {
		return true
	}
	request, err := succession.Parse(filter)
	return err != nil || request.Declaration == nil && (request.Offer == nil || request.Offer.All)
}

// RemoveWebhook discards one, with its queue. No successor inherits it.
func (w Webhooks) RemoveWebhook(ctx context.Context, id string) error {
	return explain(w.Sessions().EndEndpoint(ctx, connector.Operator, inprocess.HookPrefix+id), id)
}

// explain puts an error of the broker's in the API's terms.
func explain(err error, id string) error {
	if errors.Is(err, inprocess.ErrNoEndpoint) {
		return &api.Error{Kind: api.ErrNotFound, Cause: fmt.Sprintf("there is no webhook %.80q", id)}
	}
	return connector.Explain(err)
}

// webhookOf leaves out the secrets.
func webhookOf(info *inprocess.EndpointInfo) api.Webhook {
	stored, _ := termsOf(&info.Endpoint) // there are none while its node is down
	hook := api.Webhook{
		ID: strings.TrimPrefix(info.ID, inprocess.HookPrefix), Client: info.ID, Filters: append([]string{}, info.Filters...),
		URL: info.Endpoint.URL, HasAuthorization: stored.Authorization != "", Node: info.Node, Queued: info.Queued, State: api.WebhookOK,
	}
	if plain := slices.IndexFunc(info.Filters, func(filter string) bool { return !strings.HasPrefix(filter, succession.Prefix) }); plain >= 0 {
		hook.Filter = info.Filters[plain]
	}
	switch {
	case info.Endpoint.Kind == "":
		hook.State = api.WebhookNodeDown
	case info.Failed:
		hook.State = api.WebhookFailed
	case info.Trouble.Ongoing:
		hook.State = api.WebhookRetrying
	}
	hook.LastFailure = connector.LastFailure(info)
	if at := info.Trouble.RetryAt; at.After(time.Now()) {
		hook.RetryAt = at.UTC()
	}
	return hook
}
