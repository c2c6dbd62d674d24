package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// Ban puts a ban in force on every node, and closes the connections that it covers. It
// needs the exclusive state lock, as Unban does.
func (w *Worker) Ban(ban admission.Ban) (admission.Ban, error) {
	ban, err := w.applyBan(ban)
	if err == nil {
		w.shareRows(Row{Table: store.TableBans, Key: ban.ID, Value: mustJSON(ban)})
	}
	return ban, err
}

// Unban lifts one on every node, and reports whether there was any.
func (w *Worker) Unban(id string) bool {
	found := w.broker.admission.RemoveBan(id)
	if found {
		w.shareRows(Row{Table: store.TableBans, Key: id})
	}
	return found
}

// Screen counts a login against its address's rate, and applies the bans. Like ChargePublishes,
// it is for a client with no connection, and needs only the shared state lock.
func (b *Broker) Screen(who admission.Who) *packet.Error {
	b.admitting.Lock()
	defer b.admitting.Unlock()
	return b.admission.Screen(who, time.Now())
}

// ChargePublishes reports whether the client's rates allow so many messages.
func (b *Broker) ChargePublishes(who admission.Who, messages int) bool {
	b.admitting.Lock()
	defer b.admitting.Unlock()
	return b.admission.Publish(who, messages, time.Now()) <= 0
}

func (w *Worker) applyBan(ban admission.Ban) (admission.Ban, error) {
	ban, err := w.broker.admission.AddBan(ban, time.Now())
	if err != nil {
		return ban, err
	}
	for _, c := range w.broker.sessions {
		if c.conn != nil && !c.embedded && ban.Matches(c.who()) {
			c.conn.Disconnect(w, ByFailure, packet.Errorf(packet.AdministrativeAction, "an operator has banned the client"))
		}
	}
	return ban, nil
}

func (w *Worker) restoreBan(id string, encoded []byte) error {
	var ban admission.Ban
	err := json.Unmarshal(encoded, &ban)
	if err == nil {
		_, err = w.broker.admission.AddBan(ban, time.Now())
	}
	if errors.Is(err, admission.ErrBanEnded) {
		w.PutRow(store.TableBans, id, nil)
	} else if err != nil {
		return fmt.Errorf("ban %q: %w", id, err)
	}
	return nil
}

type banTable struct{}

func (banTable) decode(id string, value []byte) (func(*Worker), error) {
	ban, err := decodeJSON[admission.Ban](value)
	return func(w *Worker) {
		if w.broker.admission.RemoveBan(id); ban != nil {
			_, _ = w.applyBan(*ban) // It has ended, or is past a limit that its own node did not see.
		}
	}, err
}

func (banTable) encode(b *Broker, id string) []byte {
	if ban, known := b.admission.Ban(id); known {
		return mustJSON(ban)
	}
	return nil
}

func (banTable) keys(b *Broker) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, ban := range b.admission.Bans(time.Now()) {
			if !yield(ban.ID) {
				return
			}
		}
	}
}

// admissionSweep forgets ended bans and idle rates.
type admissionSweep struct{}

func (admissionSweep) due(w *Worker) {
	const interval = 10 * time.Second
	b := w.broker
	for _, id := range b.admission.Sweep(time.Now()) {
		w.PutRow(store.TableBans, id, nil)
	}
	b.timers.Set(&b.admissionTimer, w.now.Add(interval))
}
