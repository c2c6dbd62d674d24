package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

// Successors returns the declaration in force for a client.
func (b *Broker) Successors(id string) (shown api.Successors, err error) {
	b.sharing(func(*Worker) {
		if d := b.showDeclaration(id, b.termsFor(id).Declaration); d != nil {
			shown = *d
		} else {
			err = notFound("client %q has no successors", id)
		}
	})
	return shown, err
}

// Offer returns the offer in force for a client.
func (b *Broker) Offer(id string) (shown api.Offer, err error) {
	b.sharing(func(*Worker) {
		if o := b.showOffer(id, b.termsFor(id).Offer); o != nil {
			shown = *o
		} else {
			err = notFound("client %q has no offer", id)
		}
	})
	return shown, err
}

func source(operator bool) string {
	if operator {
		return "operator"
	}
	return "client"
}

func (b *Broker) showDeclaration(id string, d *succession.Declaration) *api.Successors {
	if d == nil {
		return nil
	}
	shown := &api.Successors{
		On: "failure", Grace: api.Duration(d.Grace), Stall: api.Duration(d.Stall), Expiry: api.Duration(d.Expiry),
		Vendor: d.Vendor, Source: source(b.estates.assigned[id].Declaration == d),
	}
	if d.OnAny {
		shown.On = "any"
	}
	for _, successor := range d.Successors {
		text := successor.ID
		if parsed, err := parseSuccessor(text); err != nil || parsed != successor {
			text = successor.String()
		}
		shown.Successors = append(shown.Successors, text)
	}
	return shown
}

// parseSuccessor reads an item of a JSON list, where an id needs no encoding.
func parseSuccessor(text string) (succession.Successor, error) {
	if _, err := url.PathUnescape(text); err != nil && !strings.HasPrefix(text, "mac:") {
		return succession.Successor{ID: text}, nil
	}
	return succession.ParseSuccessor(text)
}

func (b *Broker) showOffer(id string, o *succession.Offer) *api.Offer {
	if o == nil {
		return nil
	}
	return &api.Offer{
		Standby: o.Standby, All: o.All, Vendor: o.Vendor, MAC: o.MAC, Capacity: o.Capacity, For: o.For,
		Source: source(b.estates.assigned[id].Offer == o),
	}
}

// SetSuccessors sets the operator's declaration for a client; nil clears it.
func (b *Broker) SetSuccessors(ctx context.Context, id string, asked *api.Successors) (err error) {
	var d *succession.Declaration
	if asked != nil {
		if d, err = declarationOf(id, asked); err != nil {
			return invalid("%v", err)
		}
	}
	return b.assign(ctx, id, termDeclaration, Assignment{Declaration: d})
}

func declarationOf(id string, asked *api.Successors) (d *succession.Declaration, err error) {
	d = &succession.Declaration{
		Vendor: asked.Vendor, Grace: time.Duration(asked.Grace), Stall: time.Duration(asked.Stall),
		Expiry: cmp.Or(time.Duration(asked.Expiry), succession.DefaultExpiry),
	}
	if d.OnAny, err = succession.ParseOn(cmp.Or(asked.On, "failure")); err != nil {
		return nil, invalid("on: %v", err)
	}
	for _, text := range asked.Successors {
		successor, err := parseSuccessor(text)
		if err != nil {
			return nil, err
		}
		d.Successors = append(d.Successors, successor)
	}
	switch err := d.Check(); {
	case err != nil:
		return nil, err
	// A client may be on a list with others, so that a whole pool can share one list.
	case !slices.ContainsFunc(d.Successors, func(s succession.Successor) bool { return s.ID != id }):
		return nil, fmt.Errorf("client %.200q cannot be its own successor; name another", id)
	case d.Vendor != "" && !slices.Contains(d.Successors, succession.Successor{Any: true}):
		return nil, errors.New("vendor only chooses the offers that * stands for; add * to the successors, or leave vendor out")
	}
	return d, nil
}

// SetOffer sets the operator's offer for a client; nil clears it.
func (b *Broker) SetOffer(ctx context.Context, id string, asked *api.Offer) (err error) {
	var o *succession.Offer
	if asked != nil {
		o = &succession.Offer{Standby: asked.Standby, All: asked.All, Vendor: asked.Vendor, Capacity: asked.Capacity, For: asked.For}
		if asked.MAC != "" {
			o.MAC, err = succession.ParseMAC(asked.MAC)
		}
		if err = cmp.Or(err, o.Check()); err != nil {
			return invalid("%v", err)
		}
		if len(o.For) > 0 && !slices.ContainsFunc(o.For, func(ward string) bool { return ward != id }) {
			return invalid("client %.200q cannot stand in for itself; name another in for", id)
		}
	}
	return b.assign(ctx, id, termOffer, Assignment{Offer: o})
}

// Successions lists, by client id, the sessions that have a declaration or an offer.
func (b *Broker) Successions(ctx context.Context, query api.SuccessionQuery) (api.Page[*api.Succession], error) {
	page, limit, last := api.Page[*api.Succession]{Items: []*api.Succession{}}, max(query.Limit, 1), ""
	// Whether another node's session matches is known only once that node has been asked.
	for query.Limit = limit + 1; ; query.Limit = max(query.Limit, visitsAtOnce) {
		part, err := reread(ctx, b, func() (api.Page[*keyedSuccession], error) { return b.readSuccessions(ctx, query) })
		if err != nil {
			return page, err
		}
		for _, read := range part.Items {
			if read.Client == "" || !query.Matches(&read.Succession) {
				continue
			}
			if len(page.Items) == limit {
				page.Next = b.portableKey(last)
				return page, nil
			}
			page.Items, last = append(page.Items, &read.Succession), read.key
		}
		if query.After = part.Next; part.Next == "" {
			return page, nil
		}
	}
}

type keyedSuccession struct {
	api.Succession
	key string
}

// readSuccessions lists this node's sessions that match, and all those of other nodes.
func (b *Broker) readSuccessions(ctx context.Context, query api.SuccessionQuery) (api.Page[*keyedSuccession], error) {
	var abroad poll[api.Succession]
	page := pageOf(b, &b.estates.parties, query.Paging, func(_ *Worker, key string, c *client) (*keyedSuccession, bool) {
		var known api.Succession
		if c.ghost == nil || c.stranded() {
			if known = successionOf(b, c); !query.Matches(&known) {
				return nil, false
			}
		}
		read := &keyedSuccession{known, key}
		abroad.add(c, func(told api.Succession) { read.Succession = told })
		return read, true
	})
	return page, conduct(ctx, b.calls.successions, struct{}{}, abroad)
}

// portableKey lets the next page be asked of any node. A party's key ends with a
// number that differs from node to node; the rest is enough to tell sessions apart.
func (b *Broker) portableKey(key string) string {
	const localDigits = 16
	if b.cluster == nil {
		return key
	}
	return key[:len(key)-localDigits] + strings.Repeat("f", localDigits)
}

// successionOf is zero for a session that has neither a declaration nor an offer.
func successionOf(b *Broker, c *client) api.Succession {
	p := c.party
	if p == nil {
		return api.Succession{}
	}
	shown := api.Succession{
		Client: c.ClientID, Node: b.nodeOf(c), Held: p.Held, Replaced: p.ReplacedAt != 0,
		Declaration: b.showDeclaration(c.ClientID, p.Declaration), Offer: b.showOffer(c.ClientID, p.Offer),
	}
	switch {
	case c.ghost != nil: // nobody can stand in while its node is down
		shown.State, shown.NodeDown, shown.Uncovered = string(succession.Away), true, p.Declaration != nil
		return shown
	case p.Heir() != nil:
		shown.State = "covered"
	case p.NeedsHeir():
		shown.State = "waiting"
	case p.Phase == succession.Present:
		shown.State = "online"
	default:
		shown.State = string(p.Phase)
	}
	heir := p.Heir()
	if heir == nil {
		heir = b.estates.registry.Choose(p)
	}
	if shown.Uncovered = heir == nil && p.Declaration != nil; heir != nil {
		shown.Successor = heir.ID
	}
	for _, ward := range p.Covered() {
		if p.CoveredOf(ward.ID)[0] == ward { // a client's other sessions are not named again
			shown.Covers = append(shown.Covers, ward.ID)
		}
	}
	defer c.guard().Unlock()
	shown.Term, shown.Queued, shown.SetAside = p.Term(), c.owed(), c.setAside()
	return shown
}

// HandOver gives a client's messages to its successor until Release, whether or
// not it is connected.
func (b *Broker) HandOver(ctx context.Context, id string) (api.Succession, error) {
	shown, err := b.calls.handOver.callHome(ctx, id, id)
	if err == nil {
		err = b.confirm(ctx)
	}
	if err != nil || shown.State == "covered" {
		return shown, err
	}
	// The session is on its way to its successor's node.
	var moved poll[api.Succession]
	b.sharing(func(*Worker) {
		if c, _ := b.clients.Get(id); c != nil && b.cluster != nil {
			moved = append(moved, polled[api.Succession]{subject{Lineage: c.SessionID.Base()}, func(told api.Succession) { shown = told }})
		}
	})
	err = conduct(ctx, b.calls.successions, struct{}{}, moved)
	return shown, err
}

func (b *Broker) handOverHere(ctx context.Context, id string) (shown api.Succession, err error) {
	err = b.changeHere(ctx, func(w *Worker) error {
		c, err := b.findHere(id)
		switch {
		case err != nil:
			return err
		case c.party == nil || c.party.Declaration == nil:
			return conflict("client %q has no successors", id)
		}
		registry := b.estates.registry
		if err := registry.HandOver(c.party); errors.Is(err, succession.ErrOtherNode) {
			heir := b.clientOf(registry.Choose(c.party))
			return conflict("client %q is connected to node %q, and its successor %q to node %q; "+
				"stop the client and hand it over then, or connect both to one node", id, b.settings.Node, heir.ClientID, b.nodeOf(heir))
		} else if err != nil {
			return conflict("%v", err)
		}
		w.touchRecord(c)
		w.applyActions()
		shown = successionOf(b, c)
		return nil
	})
	return shown, err
}

// Release ends the standing in for a client. Its session keeps its messages for
// its return; a session that has ended goes, with what is left in it.
func (b *Broker) Release(ctx context.Context, id string) error {
	// Ending a maintenance must not discard what the client's earlier sessions left.
	for _, s := range []selection{{ClientID: id, Live: true}, {ClientID: id, Ended: true}} {
		if released, err := b.changeSessions(ctx, b.calls.release, s); err != nil || released.Count > 0 {
			return err
		}
	}
	return notFound("client %q is not handed over", id)
}

func (w *Worker) standDown(c *client) (released int) {
	if c.party == nil || !c.party.Outlives() {
		return 0
	}
	w.broker.estates.registry.Release(c.party)
	w.touchRecord(c)
	w.applyActions()
	return 1
}
