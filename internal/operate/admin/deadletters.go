package admin

import (
	"context"
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
)

// In deadLetters, an empty client is every client, and nil ids are all of a client's.
type deadLetters interface {
	DeadLetters(ctx context.Context, client string, paging api.Paging) (api.Page[api.DeadLetter], error)
	RetryDeadLetters(ctx context.Context, client string, ids []string) (int, error)
	RemoveDeadLetters(ctx context.Context, client string, ids []string) (int, error)
	MaxDeliveries(client string) (int, error)
	SetMaxDeliveries(ctx context.Context, client string, limit *int) error
}

func listDeadLetters(c *call) (api.Page[api.DeadLetter], error) {
	return c.broker().DeadLetters(c.Context(), c.id, c.paging)
}

func retryDeadLetters(c *call) (answer api.Retried, err error) {
	ids, err := c.chosenMessages()
	if err == nil {
		answer.Retried, err = c.broker().RetryDeadLetters(c.Context(), c.id, ids)
		note(c, "retried", answer.Retried)
	}
	return answer, err
}

func removeDeadLetters(c *call) (answer api.Removed, err error) {
	if c.ContentLength != 0 { // whoever sent it meant only some
		return answer, api.Problemf(http.StatusBadRequest, "this route removes all of them, and takes no body; to remove one, add /MESSAGE to the path")
	}
	answer.Removed, err = c.broker().RemoveDeadLetters(c.Context(), c.id, nil)
	note(c, "removed", answer.Removed)
	return answer, err
}

func removeDeadLetter(c *call) (answer api.Removed, err error) {
	answer.Removed, err = c.broker().RemoveDeadLetters(c.Context(), c.id, []string{c.message})
	note(c, "removed", answer.Removed)
	return answer, err
}

// chosenMessages returns nil, for all, only if the request has no body. A script whose list
// has come out empty must not act on everything.
func (c *call) chosenMessages() ([]string, error) {
	if c.ContentLength == 0 {
		return nil, nil
	}
	choice, err := readBody[api.Choice](c)
	if err == nil && (len(choice.Messages) == 0 || len(choice.Messages) > api.MaxChosen) {
		err = api.Problemf(http.StatusBadRequest, "messages lists 1 to %d ids, not %d; for all of them, send no body", api.MaxChosen, len(choice.Messages))
	}
	note(c, "messages", choice.Messages)
	return choice.Messages, err
}

func getMaxDeliveries(c *call) (api.DeliveryLimit, error) {
	limit, err := c.broker().MaxDeliveries(c.id)
	return api.DeliveryLimit{MaxDeliveries: &limit}, err
}

func putMaxDeliveries(c *call, limit api.DeliveryLimit) (api.DeliveryLimit, error) {
	if limit.MaxDeliveries == nil {
		return limit, api.Problemf(http.StatusBadRequest, `give a number, as in {"max_deliveries":5}; DELETE clears it`)
	}
	if err := c.checkClientID(c.id); err != nil {
		return limit, err
	}
	note(c, "max_deliveries", limit.MaxDeliveries)
	return limit, c.broker().SetMaxDeliveries(c.Context(), c.id, limit.MaxDeliveries)
}

func clearMaxDeliveries(c *call) error { return c.broker().SetMaxDeliveries(c.Context(), c.id, nil) }
