package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/heirmq/heirmq/internal/admission"
	"github.com/heirmq/heirmq/internal/packet"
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

// Bans lists the bans in force.
func (b *Broker) Bans() (bans []admission.Ban) {
	b.exclusively(func(*Worker) { bans = b.admission.Bans(time.Now()) })
	return bans
}

// Ban puts a ban in force, and closes the connections that it covers.
func (b *Broker) Ban(ctx context.Context, ban admission.Ban) (admission.Ban, error) {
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

// Unban lifts a ban.
func (b *Broker) Unban(ctx context.Context, id string) error {
	return b.change(ctx, func(w *Worker) error {
		if !b.admission.RemoveBan(id) {
			return notFound("there is no ban %q", id)
		}
		w.shareRow(store.TableBans, id, nil)
		return nil
	})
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
