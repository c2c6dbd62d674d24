package operations

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
)

// A client's dead letters may lie on any nodes, so every node is asked.

// deadLetterQueues finds those of a client, or with no id everybody's.
func (o *Operations) deadLetterQueues(client string) queueFinder {
	return func(from string) (key string, found *broker.Session, _ error) {
		if o.broker.DeadLettersLeaving() {
			return "", nil, peering.ErrMoving
		}
		o.broker.DeadLetters().Ascend(max(from, client+"\x00"), func(next string, c *broker.Session) bool {
			if client == "" || c.DeadLettersOf == client {
				key, found = next, c
			}
			return false
		})
		return key, found, nil
	}
}

// deadLetterQueue finds only the one with a key.
func (o *Operations) deadLetterQueue(key string) queueFinder {
	return func(from string) (string, *broker.Session, error) {
		if c, found := o.broker.DeadLetters().Get(key); found && from <= key {
			return key, c, nil
		}
		if o.broker.DeadLettersLeaving() {
			return "", nil, peering.ErrMoving
		}
		return "", nil, nil
	}
}

// checkDeadLetterReach fails if a node that cannot be asked may have dead letters. An answer
// without them would pass for the whole.
func (o *Operations) checkDeadLetterReach() (err error) {
	o.broker.View(func(*broker.Worker) {
		o.broker.Clients().Ascend(session.DeadLetterPrefix, func(id string, s *broker.Subscriber) bool {
			if !strings.HasPrefix(id, session.DeadLetterPrefix) {
				return false
			}
			_, err = o.peering.HomeOf(s)
			return err == nil
		})
	})
	if err != nil {
		return err
	}
	return o.peering.CheckReach("some dead letters")
}

// askEveryShard runs a procedure here and on every other shard, once no dead letter is out of reach.
func askEveryShard[Request, Reply any](ctx context.Context, o *Operations, p rpc.Procedure[Request, Reply], request Request) ([]rpc.Outcome[Reply], error) {
	return rpc.Reread(ctx, o.service, func() (answers []rpc.Outcome[Reply], err error) {
		err = o.service.Follow(ctx, func() error {
			if err := o.checkDeadLetterReach(); err != nil {
				return err
			}
			own, err := p.Call(ctx, nil, request)
			if err == nil {
				answers, err = p.CallOthers(ctx, request)
			}
			answers = append(answers, rpc.Outcome[Reply]{Reply: own})
			return err
		})
		return answers, err
	})
}

type deadLetterQuery struct {
	Client string   `json:"client,omitempty"`
	After  bookmark `json:"after,omitempty"`
	Limit  int      `json:"limit"`
}

// A listedLetter has the bookmark at which a list goes on after it.
type listedLetter struct {
	api.DeadLetter
	After string `json:"after"`
}

// DeadLetters lists those of a client, or with no id everybody's, by client and oldest first.
func (o *Operations) DeadLetters(ctx context.Context, client string, paging api.Paging) (api.Page[api.DeadLetter], error) {
	page := api.Page[api.DeadLetter]{Items: []api.DeadLetter{}}
	after, err := base64.RawURLEncoding.DecodeString(paging.After)
	if err != nil {
		return page, invalid("%.80q is not a place in the list of dead letters", paging.After)
	}
	keyOf := func(l listedLetter) string { return l.After }
	for query := (deadLetterQuery{Client: client, After: bookmark(after)}); len(page.Items) < max(paging.Limit, 1); {
		query.Limit = min(max(paging.Limit, 1)-len(page.Items), messagesInACall)
		answers, err := askEveryShard(ctx, o, o.calls.deadLetters, query)
		if err != nil {
			return page, err
		}
		var pages []api.Page[listedLetter]
		for _, answer := range answers {
			pages = append(pages, answer.Reply)
		}
		merged := cutPage(mergePages(pages, keyOf), query.Limit, keyOf)
		for _, listed := range merged.Items {
			page.Items = append(page.Items, listed.DeadLetter)
		}
		if query.After, page.Next = bookmark(merged.Next), base64.RawURLEncoding.EncodeToString([]byte(merged.Next)); merged.Next == "" {
			break
		}
	}
	return page, nil
}

func (o *Operations) deadLettersHere(ctx context.Context, query deadLetterQuery) (page api.Page[listedLetter], _ error) {
	for from := query.After; ; {
		s, err := o.scan(ctx, o.deadLetterQueues(query.Client), from)
		if s == nil {
			return page, err
		}
		for i := range s.Entries {
			if len(page.Items) == query.Limit {
				page.Next = string(from)
				return page, nil
			}
			entry := &s.Entries[i]
			from = s.after(i)
			page.Items = append(page.Items, listedLetter{After: string(from), DeadLetter: api.DeadLetter{
				Client: s.queue.DeadLettersOf, Message: showMessage(entry, "parked"),
				Cause: entry.History.Cause, ParkedAt: sys.TimeOf(entry.History.ParkedAt),
			}})
		}
	}
}

// deadLetterKeysHere lists the keys of a client's dead-letter queues.
func (o *Operations) deadLetterKeysHere(_ context.Context, client string) (keys []string, err error) {
	o.broker.View(func(*broker.Worker) {
		if o.broker.DeadLettersLeaving() {
			err = peering.ErrMoving
		}
		for _, c := range o.broker.DeadLettersOf(client) {
			keys = append(keys, c.DeadLetterKey())
		}
	})
	return keys, err
}

// RetryDeadLetters queues some of a client's again, or with no ids all, and counts them.
func (o *Operations) RetryDeadLetters(ctx context.Context, client string, ids []string) (int, error) {
	return o.remove(ctx, removal{Client: client, IDs: ids, DeadLetters: true, Retry: true})
}

// RemoveDeadLetters discards some of a client's, or with no ids all, and counts them.
func (o *Operations) RemoveDeadLetters(ctx context.Context, client string, ids []string) (int, error) {
	return o.remove(ctx, removal{Client: client, IDs: ids, DeadLetters: true})
}
