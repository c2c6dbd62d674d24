package operations

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// Bans lists the bans in force, by id. The operator's are on every node, but each
// node makes its own automatic ones.
func (o *Operations) Bans(ctx context.Context, query api.BanQuery) (api.Page[admission.Ban], error) {
	pages, err := o.calls.automaticBans.CallAll(ctx, query)
	merged := mergePages(append(pages, o.bansHere(query, false)), func(ban admission.Ban) string { return ban.ID })
	if limit := max(query.Limit, 1); len(merged.Items) > limit {
		merged.Items, merged.Next = merged.Items[:limit], merged.Items[limit-1].ID
	}
	return merged, err
}

func (o *Operations) automaticBansHere(_ context.Context, query api.BanQuery) (api.Page[admission.Ban], error) {
	return o.bansHere(query, true), nil
}

func (o *Operations) bansHere(query api.BanQuery, automatic bool) api.Page[admission.Ban] {
	now := time.Now()
	sought := func(text string) bool { return strings.Contains(text, query.Search) }
	return pageOf(o.broker, o.broker.Admission(), query.Paging, func(_ *broker.Worker, _ string, ban admission.Ban) (admission.Ban, bool) {
		return ban, ban.Automatic == automatic && !ban.Ended(now) && slices.ContainsFunc([]string{ban.ClientID, ban.User, ban.Address, ban.Reason}, sought)
	})
}

// Ban puts a ban in force, and closes the connections that it covers.
func (o *Operations) Ban(ctx context.Context, ban admission.Ban) (admission.Ban, error) {
	if id, isHook := strings.CutPrefix(ban.ClientID, inprocess.HookPrefix); isHook {
		return ban, invalid("a webhook is the operator's own, so no ban covers it; remove webhook %.80q instead", id)
	}
	if id, isBridge := strings.CutPrefix(ban.ClientID, inprocess.BridgePrefix); isBridge {
		return ban, invalid("a bridge is the operator's own, so no ban covers it; remove bridge %.80q instead", id)
	}
	ban.Automatic = false
	err := o.change(ctx, func(w *broker.Worker) (err error) {
		if ban, err = w.Ban(ban); errors.Is(err, admission.ErrTooManyBans) {
			return conflict("%v", err)
		} else if err != nil {
			return invalid("%v", err)
		}
		return nil
	})
	return ban, err
}

// Unban lifts a ban, and returns it. With an automatic one go those that other nodes
// have made for the same client.
func (o *Operations) Unban(ctx context.Context, id string) (lifted admission.Ban, err error) {
	if ban, _ := o.findBanHere(ctx, id); ban == nil || ban.Automatic {
		found, err := o.calls.findBan.CallAll(ctx, id)
		if err != nil {
			return lifted, err
		}
		if ban = cmp.Or(found...); ban != nil && ban.Automatic {
			_, err = o.calls.pardon.CallAll(ctx, *ban)
			return *ban, err
		}
	}
	err = o.change(ctx, func(w *broker.Worker) error {
		if lifted, _ = o.broker.Admission().Ban(id); !w.Unban(id) {
			return notFound("there is no ban %q", id)
		}
		return nil
	})
	return lifted, err
}

func (o *Operations) findBanHere(_ context.Context, id string) (found *admission.Ban, _ error) {
	o.broker.Update(func(*broker.Worker) {
		if ban, known := o.broker.Admission().Ban(id); known {
			found = &ban
		}
	})
	return found, nil
}

// pardonHere lifts an automatic ban, and any like it.
func (o *Operations) pardonHere(_ context.Context, like admission.Ban) (struct{}, error) {
	o.broker.Update(func(*broker.Worker) {
		for _, ban := range o.broker.Admission().Bans(time.Now()) {
			if ban.Automatic && ban.ClientID == like.ClientID && ban.User == like.User {
				o.broker.Admission().RemoveBan(ban.ID)
			}
		}
		o.broker.Admission().ForgetFlaps(admission.Who{ClientID: like.ClientID, User: like.User})
	})
	return struct{}{}, nil
}
