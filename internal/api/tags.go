package api

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

// A TagRow is one client's tags.
type TagRow = tag.Row

// TagQuery narrows a list of tags to the clients that have Key, with Value if
// that is given. Its zero value lists all.
type TagQuery struct {
	Paging
	Key, Value string
}

// Matches reports whether the query lists a client with these tags.
func (q *TagQuery) Matches(tags tag.Set) bool {
	values := tags.Values(q.Key)
	return q.Key == "" || len(values) > 0 && (q.Value == "" || slices.Contains(values, q.Value))
}

// A TagMove takes values of a key from one client to another, atomically.
type TagMove struct {
	Key    string   `json:"key"`
	Values []string `json:"values"`
	From   string   `json:"from"`
	To     string   `json:"to"`
}

// A TagBalance spreads a key's values over workers.
type TagBalance struct {
	Key     string   `json:"key"`
	Workers []string `json:"workers"`
	DryRun  bool     `json:"dry_run"`
}

// A Gap is a publisher whose messages match a tagged filter by topic, and reach
// no tagged subscriber.
type Gap struct {
	Client string  `json:"client"`
	Tags   tag.Set `json:"tags"`
	// Topic and Last are those of its latest such message.
	Topic    string    `json:"topic"`
	Last     time.Time `json:"last"`
	Messages uint64    `json:"messages"`
}
