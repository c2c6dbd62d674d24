package apiclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/heirmq/heirmq/internal/api"
)

// DeadLetters lists a client's or, with no id, every client's.
func (c *Client) DeadLetters(ctx context.Context, id string) iter.Seq2[api.DeadLetter, error] {
	route := "dead-letters"
	if id != "" {
		route = clientRoute(id, "/dead-letters")
	}
	return list[api.DeadLetter](ctx, c, route, url.Values{})
}

// RetryDeadLetters queues some of a client's again or, with no messages, all.
func (c *Client) RetryDeadLetters(ctx context.Context, id string, messages []string) (api.Retried, error) {
	route := clientRoute(id, "/dead-letters/retry")
	if len(messages) == 0 {
		return call[api.Retried](ctx, c, http.MethodPost, route, nil)
	}
	return send[api.Retried](ctx, c, http.MethodPost, route, api.Choice{Messages: messages})
}

// RemoveDeadLetters discards some of a client's or, with no messages, all.
func (c *Client) RemoveDeadLetters(ctx context.Context, id string, messages []string) (api.Removed, error) {
	route := clientRoute(id, "/dead-letters")
	if len(messages) == 0 {
		return call[api.Removed](ctx, c, http.MethodDelete, route, nil)
	}
	// Each has a request of its own, since a DELETE takes no body.
	var total api.Removed
	for _, message := range messages {
		answer, err := call[api.Removed](ctx, c, http.MethodDelete, route+segment(message), nil)
		if err != nil {
			return total, err
		}
		total.Removed += answer.Removed
	}
	return total, nil
}

// MaxDeliveries returns the operator's limit for a client.
func (c *Client) MaxDeliveries(ctx context.Context, id string) (api.DeliveryLimit, error) {
	return get[api.DeliveryLimit](ctx, c, clientRoute(id, "/max-deliveries"))
}

// SetMaxDeliveries sets it.
func (c *Client) SetMaxDeliveries(ctx context.Context, id string, limit int) (api.DeliveryLimit, error) {
	return send[api.DeliveryLimit](ctx, c, http.MethodPut, clientRoute(id, "/max-deliveries"), api.DeliveryLimit{MaxDeliveries: &limit})
}

// ClearMaxDeliveries withdraws it.
func (c *Client) ClearMaxDeliveries(ctx context.Context, id string) error {
	return c.remove(ctx, clientRoute(id, "/max-deliveries"))
}
