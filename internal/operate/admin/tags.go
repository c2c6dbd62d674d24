package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/operate/inventory"
)

type tags interface {
	Tags(id string) tag.Set
	TagRows(api.TagQuery) api.Page[api.TagRow]
	EditTags(context.Context, []tag.Row) error
	PatchTags(ctx context.Context, id string, patch tag.Patch) (tag.Set, error)
	ExportTags(api.TagQuery) iter.Seq[api.TagRow]
	TagKeys(id string) ([]string, error)
	SetTagKeys(ctx context.Context, id string, keys []string) error
	MoveTags(context.Context, api.TagMove) error
	BalanceTags(context.Context, api.TagBalance) (tag.Plan, error)
	Gaps(context.Context, api.Paging) (api.Page[api.Gap], error)
}

// The limits on one batch of edits, which may be a whole inventory.
const (
	maxBatchRows  = inventory.MaxClients
	maxBatchBytes = 256 << 20
	batchTimeout  = 10 * time.Minute
	// notedRows is how many of them the audit trail shows.
	notedRows = 10
)

func getTags(c *call) (tag.Set, error) { return c.broker().Tags(c.id), nil }

func putTags(c *call, set tag.Set) (tag.Set, error) {
	note(c, "tags", set)
	row := tag.Row{Client: c.id, Tags: set}
	if err := c.checkTagged(row); err != nil {
		return set, err
	}
	return set, c.broker().EditTags(c.Context(), []tag.Row{row})
}

func patchTags(c *call, patch tag.Patch) (tag.Set, error) {
	note(c, "patch", patch)
	if err := c.checkTagged(tag.Row{Client: c.id, Tags: patch.Set}); err != nil {
		return tag.Set{}, err
	}
	return c.broker().PatchTags(c.Context(), c.id, patch)
}

func clearTags(c *call) error { return c.broker().EditTags(c.Context(), []tag.Row{{Client: c.id}}) }

func getTagKeys(c *call) ([]string, error) { return c.broker().TagKeys(c.id) }

func putTagKeys(c *call, keys []string) ([]string, error) {
	note(c, "keys", keys)
	if err := c.checkClientID(c.id); err != nil && len(keys) > 0 {
		return keys, err
	}
	if err := c.broker().SetTagKeys(c.Context(), c.id, keys); err != nil || len(keys) == 0 {
		return keys, err
	}
	return getTagKeys(c)
}

func clearTagKeys(c *call) error { return c.broker().SetTagKeys(c.Context(), c.id, nil) }

func tagQuery(c *call) (api.TagQuery, error) {
	query := api.TagQuery{Paging: c.paging, Key: c.query.Get("key"), Value: c.query.Get("value")}
	if query.Key == "" && query.Value != "" {
		return query, api.Problemf(http.StatusBadRequest, "value needs key")
	}
	return query, nil
}

func listTags(c *call) (page api.Page[api.TagRow], err error) {
	query, err := tagQuery(c)
	if err != nil {
		return page, err
	}
	return c.broker().TagRows(query), nil
}

// exportTags answers with one page of any length, which it writes row by row.
func exportTags(c *call) error {
	query, err := tagQuery(c)
	if err != nil {
		return err
	}
	c.out.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriterSize(c, 64<<10)
	rows, separator := json.NewEncoder(out), ""
	_, _ = out.WriteString(`{"items":[`) // a later write reports a failure again
	for row := range c.broker().ExportTags(query) {
		_, _ = out.WriteString(separator)
		if err := rows.Encode(row); err != nil {
			return err
		}
		separator = ","
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}

func editTags(c *call) error {
	if err := http.NewResponseController(c.out).SetReadDeadline(time.Now().Add(batchTimeout)); err != nil {
		return err
	}
	var rows []tag.Row
	err := c.decode(maxBatchBytes, func(decoder *json.Decoder) (err error) {
		rows, err = decodeRows(decoder)
		return err
	})
	if err != nil {
		return err
	}
	note(c, "clients", len(rows))
	note(c, "first", rows[:min(len(rows), notedRows)])
	if err := c.checkTagged(rows...); err != nil {
		return err
	}
	return c.broker().EditTags(c.Context(), rows)
}

// decodeRows walks the text with gjson: encoding/json's tokens are too slow for a
// million rows, and decoding into a map would hide a repeated client.
func decodeRows(decoder *json.Decoder) (rows []tag.Row, _ error) {
	var text json.RawMessage
	if err := decoder.Decode(&text); err != nil {
		return nil, err
	}
	batch := gjson.ParseBytes(text)
	if !batch.IsObject() {
		return nil, errors.New(`expected an object such as {"w1":{"region":["north"]},"w2":null}`)
	}
	for name, given := range batch.ForEach {
		if len(rows) == maxBatchRows {
			return nil, fmt.Errorf("a batch has at most %d clients", maxBatchRows)
		}
		set, err := tag.FromJSON(given)
		if err != nil {
			return nil, fmt.Errorf("client %.200q: %w", name.Str, err)
		}
		rows = append(rows, tag.Row{Client: strings.Clone(name.Str), Tags: set}) // or the table would keep the whole text
	}
	return rows, nil
}

func moveTags(c *call) error {
	move, err := readBody[api.TagMove](c)
	if err != nil {
		return err
	}
	note(c, "move", move)
	if err := c.checkClientID(move.To); err != nil {
		return err
	}
	return c.broker().MoveTags(c.Context(), move)
}

func balanceTags(c *call, request api.TagBalance) (tag.Plan, error) {
	for _, id := range request.Workers {
		if err := c.checkClientID(id); err != nil {
			return tag.Plan{}, err
		}
	}
	note(c, "request", request)
	plan, err := c.broker().BalanceTags(c.Context(), request)
	note(c, "moves", len(plan.Moves))
	return plan, err
}

func listGaps(c *call) (api.Page[api.Gap], error) { return c.broker().Gaps(c.Context(), c.paging) }
