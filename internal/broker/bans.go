package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// who describes a client that is online, on any node.
func (c *client) who() admission.Who {
	return admission.Who{ClientID: c.ClientID, User: c.User, Address: c.address().Addr()}
}

func (c *client) address() netip.AddrPort {
	if c.ghost != nil {
		return c.ghost.presence.Address
	}
	return c.conn.peer.Address
}

// ticket returns where the client's ticket is kept; nil if it is offline.
func (c *client) ticket() **admission.Ticket {
	switch {
	case c.conn != nil:
		return &c.conn.ticket
	case c.online():
		return &c.ghost.ticket
	}
	return nil
}

// Bans lists the bans in force, by id. The operator's are on every node, but each
// node makes its own automatic ones.
func (b *Broker) Bans(ctx context.Context, query api.BanQuery) (api.Page[admission.Ban], error) {
	pages, err := b.calls.automaticBans.callAll(ctx, query)
	merged := mergePages(append(pages, b.bansHere(query, false)), func(ban admission.Ban) string { return ban.ID })
	if limit := max(query.Limit, 1); len(merged.Items) > limit {
		merged.Items, merged.Next = merged.Items[:limit], merged.Items[limit-1].ID
	}
	return merged, err
}

func (b *Broker) automaticBansHere(_ context.Context, query api.BanQuery) (api.Page[admission.Ban], error) {
	return b.bansHere(query, true), nil
}

func (b *Broker) bansHere(query api.BanQuery, automatic bool) api.Page[admission.Ban] {
	now := time.Now()
	sought := func(text string) bool { return strings.Contains(text, query.Search) }
	return pageOf(b, b.admission, query.Paging, func(_ *Worker, _ string, ban admission.Ban) (admission.Ban, bool) {
		return ban, ban.Automatic == automatic && !ban.Ended(now) && slices.ContainsFunc([]string{ban.ClientID, ban.User, ban.Address, ban.Reason}, sought)
	})
}

// Ban puts a ban in force, and closes the connections that it covers.
func (b *Broker) Ban(ctx context.Context, ban admission.Ban) (admission.Ban, error) {
	if id, isHook := strings.CutPrefix(ban.ClientID, HookPrefix); isHook {
		return ban, invalid("a webhook is the operator's own, so no ban covers it; remove webhook %.80q instead", id)
	}
	ban.Automatic = false
	err := b.change(ctx, func(w *Worker) (err error) {
		if ban, err = w.applyBan(ban); errors.Is(err, admission.ErrTooManyBans) {
			return conflict("%v", err)
		} else if err != nil {
			return invalid("%v", err)
		}
		w.shareRow(store.TableBans, ban.ID, mustJSON(ban))
		return nil
	})
	return ban, err
}

func (w *Worker) applyBan(ban admission.Ban) (admission.Ban, error) {
	ban, err := w.broker.admission.AddBan(ban, time.Now())
	if err != nil {
		return ban, err
	}
	for _, c := range w.broker.sessions {
		if c.conn != nil && !c.embedded && ban.Matches(c.who()) {
			w.disconnect(c.conn, byFailure, packet.Errorf(packet.AdministrativeAction, "an operator has banned the client"))
		}
	}
	return ban, nil
}

// Unban lifts a ban. With an automatic one go those that other nodes have made
// for the same client.
func (b *Broker) Unban(ctx context.Context, id string) error {
	if ban, _ := b.findBanHere(ctx, id); ban == nil || ban.Automatic {
		found, err := b.calls.findBan.callAll(ctx, id)
		if err != nil {
			return err
		}
		if ban = cmp.Or(found...); ban != nil && ban.Automatic {
			_, err = b.calls.pardon.callAll(ctx, *ban)
			return err
		}
	}
	return b.change(ctx, func(w *Worker) error {
		if !b.admission.RemoveBan(id) {
			return notFound("there is no ban %q", id)
		}
		w.shareRow(store.TableBans, id, nil)
		return nil
	})
}

func (b *Broker) findBanHere(_ context.Context, id string) (found *admission.Ban, _ error) {
	b.exclusively(func(*Worker) {
		if ban, known := b.admission.Ban(id); known {
			found = &ban
		}
	})
	return found, nil
}

// pardonHere lifts an automatic ban, and any like it.
func (b *Broker) pardonHere(_ context.Context, like admission.Ban) (struct{}, error) {
	b.exclusively(func(*Worker) {
		for _, ban := range b.admission.Bans(time.Now()) {
			if ban.Automatic && ban.ClientID == like.ClientID && ban.User == like.User {
				b.admission.RemoveBan(ban.ID)
			}
		}
		b.admission.ForgetFlaps(admission.Who{ClientID: like.ClientID, User: like.User})
	})
	return struct{}{}, nil
}

func (w *Worker) restoreBan(id string, encoded []byte) error {
	var ban admission.Ban
	err := json.Unmarshal(encoded, &ban)
	if err == nil {
		_, err = w.broker.admission.AddBan(ban, time.Now())
	}
	if errors.Is(err, admission.ErrBanEnded) {
		w.putRow(store.TableBans, id, nil)
	} else if err != nil {
		return fmt.Errorf("ban %q: %w", id, err)
	}
	return nil
}

// admissionSweep forgets ended bans and idle rates.
type admissionSweep struct{}

func (admissionSweep) due(w *Worker) {
	const interval = 10 * time.Second
	b := w.broker
	for _, id := range b.admission.Sweep(time.Now()) {
		w.putRow(store.TableBans, id, nil)
	}
	b.timers.set(&b.admissionTimer, w.now.Add(interval))
}
