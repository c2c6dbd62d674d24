package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/inventory"
	"github.com/heirmq/heirmq/internal/tag"
)

type tags interface {
	Tags(id string) tag.Set
	TagRows(api.TagQuery) api.Page[api.TagRow]
	EditTags(context.Context, map[string]tag.Set) error
	TagKeys(id string) ([]string, error)
	SetTagKeys(ctx context.Context, id string, keys []string) error
	MoveTags(context.Context, api.TagMove) error
	BalanceTags(context.Context, api.TagBalance) (tag.Plan, error)
	Gaps(api.Paging) api.Page[api.Gap]
}

// The limits on one batch of edits, which may be a whole inventory.
const (
	maxBatchRows  = inventory.MaxClients
	maxBatchBytes = 256 << 20
	batchTimeout  = 10 * time.Minute
)

func getTags(c *call) (tag.Set, error) { return c.broker.Tags(c.id), nil }

func putTags(c *call, set tag.Set) (tag.Set, error) {
	return set, c.broker.EditTags(c.Context(), map[string]tag.Set{c.id: set})
}

func clearTags(c *call) error { return c.broker.EditTags(c.Context(), map[string]tag.Set{c.id: {}}) }

func getTagKeys(c *call) ([]string, error) { return c.broker.TagKeys(c.id) }

func putTagKeys(c *call, keys []string) ([]string, error) {
	if err := c.broker.SetTagKeys(c.Context(), c.id, keys); err != nil || len(keys) == 0 {
		return keys, err
	}
	return getTagKeys(c)
}

func clearTagKeys(c *call) error { return c.broker.SetTagKeys(c.Context(), c.id, nil) }

func listTags(c *call) (page api.Page[api.TagRow], err error) {
	query := api.TagQuery{Paging: c.paging, Key: c.query.Get("key"), Value: c.query.Get("value")}
	if query.Key == "" && query.Value != "" {
		return page, problemf(http.StatusBadRequest, "value needs key")
	}
	return c.broker.TagRows(query), nil
}

func editTags(c *call) error {
	if err := http.NewResponseController(c.out).SetReadDeadline(time.Now().Add(batchTimeout)); err != nil {
		return err
	}
	rows := make(map[string]tag.Set)
	if err := c.decode(maxBatchBytes, func(decoder *json.Decoder) error { return decodeRows(decoder, rows) }); err != nil {
		return err
	}
	return c.broker.EditTags(c.Context(), rows)
}

// decodeRows reads row by row, so that the text of a batch is never held whole
// and an error can name its client.
func decodeRows(decoder *json.Decoder, rows map[string]tag.Set) error {
	if opening, err := decoder.Token(); err != nil {
		return err
	} else if opening != json.Delim('{') {
		return errors.New(`expected an object such as {"w1":{"region":["north"]},"w2":null}`)
	}
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return err
		}
		id, _ := name.(string)
		if _, repeated := rows[id]; repeated {
			return fmt.Errorf("client %.200q is given twice", id)
		}
		if len(rows) == maxBatchRows {
			return fmt.Errorf("a batch has at most %d clients", maxBatchRows)
		}
		if rows[id], err = tag.DecodeSet(decoder); err != nil {
			return fmt.Errorf("client %.200q: %w", id, err)
		}
	}
	_, err := decoder.Token()
	return err
}

func moveTags(c *call) error {
	move, err := readBody[api.TagMove](c)
	if err != nil {
		return err
	}
	return c.broker.MoveTags(c.Context(), move)
}

func balanceTags(c *call, request api.TagBalance) (tag.Plan, error) {
	return c.broker.BalanceTags(c.Context(), request)
}

func listGaps(c *call) (api.Page[api.Gap], error) { return c.broker.Gaps(c.paging), nil }
