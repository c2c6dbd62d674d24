package operations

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
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
)

// Successors returns the declaration in force for a client.
func (o *Operations) Successors(id string) (shown api.Successors, err error) {
	o.broker.View(func(*broker.Worker) {
		if d := o.showDeclaration(id, o.broker.TermsFor(id).Declaration); d != nil {
			shown = *d
		} else {
			err = notFound("client %q has no successors", id)
		}
	})
	return shown, err
}

// Offer returns the offer in force for a client.
func (o *Operations) Offer(id string) (shown api.Offer, err error) {
	o.broker.View(func(*broker.Worker) {
		if offer := o.showOffer(id, o.broker.TermsFor(id).Offer); offer != nil {
			shown = *offer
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

func (o *Operations) showDeclaration(id string, d *succession.Declaration) *api.Successors {
	if d == nil {
		return nil
	}
	shown := &api.Successors{
		On: "failure", Grace: api.Duration(d.Grace), Stall: api.Duration(d.Stall), Expiry: api.Duration(d.Expiry),
		Vendor: d.Vendor, Source: source(o.broker.Assigned(id).Declaration == d),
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

func (o *Operations) showOffer(id string, offer *succession.Offer) *api.Offer {
	if offer == nil {
		return nil
	}
	return &api.Offer{
		Standby: offer.Standby, All: offer.All, Vendor: offer.Vendor, MAC: offer.MAC, Capacity: offer.Capacity, For: offer.For,
		Source: source(o.broker.Assigned(id).Offer == offer),
	}
}

// SetSuccessors sets the operator's declaration for a client; nil clears it.
func (o *Operations) SetSuccessors(ctx context.Context, id string, asked *api.Successors) (err error) {
	var d *succession.Declaration
	if asked != nil {
		if d, err = declarationOf(id, asked); err != nil {
			return invalid("%v", err)
		}
	}
	return o.assign(ctx, id, termDeclaration, broker.Assignment{Declaration: d})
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
func (o *Operations) SetOffer(ctx context.Context, id string, asked *api.Offer) (err error) {
	var offer *succession.Offer
	if asked != nil {
		offer = &succession.Offer{Standby: asked.Standby, All: asked.All, Vendor: asked.Vendor, Capacity: asked.Capacity, For: asked.For}
		if asked.MAC != "" {
			offer.MAC, err = succession.ParseMAC(asked.MAC)
		}
		if err = cmp.Or(err, offer.Check()); err != nil {
			return invalid("%v", err)
		}
		if len(offer.For) > 0 && !slices.ContainsFunc(offer.For, func(covered string) bool { return covered != id }) {
			return invalid("client %.200q cannot stand in for itself; name another in for", id)
		}
	}
	return o.assign(ctx, id, termOffer, broker.Assignment{Offer: offer})
}

// Successions lists, by client id, the sessions that have a declaration or an offer.
func (o *Operations) Successions(ctx context.Context, query api.SuccessionQuery) (api.Page[*api.Succession], error) {
	page, limit, last := api.Page[*api.Succession]{Items: []*api.Succession{}}, max(query.Limit, 1), ""
	// Whether another node's session matches is known only once that node has been asked.
	for query.Limit = limit + 1; ; query.Limit = max(query.Limit, walk.AtOnce) {
		part, err := rpc.Reread(ctx, o.service, func() (api.Page[*keyedSuccession], error) { return o.readSuccessions(ctx, query) })
		if err != nil {
			return page, err
		}
		for _, read := range part.Items {
			if read.Client == "" || !query.Matches(&read.Succession) {
				continue
			}
			if len(page.Items) == limit {
				page.Next = o.portableKey(last)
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
func (o *Operations) readSuccessions(ctx context.Context, query api.SuccessionQuery) (api.Page[*keyedSuccession], error) {
	var remote rpc.Poll[api.Succession]
	page := pageOf(o.broker, o.broker.Participants(), query.Paging, func(w *broker.Worker, key string, c *broker.Subscriber) (*keyedSuccession, bool) {
		var known api.Succession
		if c.Remote() == nil || peering.Unreachable(c) {
			if known = o.successionOf(w, c); !query.Matches(&known) {
				return nil, false
			}
		}
		read := &keyedSuccession{known, key}
		remote.Add(c, func(told api.Succession) { read.Succession = told })
		return read, true
	})
	return page, rpc.Conduct(ctx, o.calls.successions, struct{}{}, remote)
}

// portableKey lets the next page be asked of any node. A participant's key ends with a
// number that differs from node to node; the rest is enough to tell sessions apart.
func (o *Operations) portableKey(key string) string {
	const localDigits = 16
	if o.peering == nil {
		return key
	}
	return key[:len(key)-localDigits] + strings.Repeat("f", localDigits)
}

func (o *Operations) successionHere(w *broker.Worker, c *broker.Session) api.Succession {
	return o.successionOf(w, &c.Subscriber)
}

// successionOf is zero for a session that has neither a declaration nor an offer. Of a split
// one, the queue half speaks for both.
func (o *Operations) successionOf(w *broker.Worker, c *broker.Subscriber) api.Succession {
	p := c.Participant()
	if p == nil || c.Half.Client {
		return api.Succession{}
	}
	shown := api.Succession{
		Client: c.ClientID, Node: o.nodeOf(w, c), Held: p.Held, Replaced: p.ReplacedAt != 0 && !c.Half.Queue,
		Declaration: o.showDeclaration(c.ClientID, p.Declaration), Offer: o.showOffer(c.ClientID, p.Offer),
	}
	switch {
	case c.Remote() != nil: // nobody can stand in while its node is down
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
	if client := o.peering.OtherHalf(c); client != nil {
		shown.Node = o.nodeOf(w, client)
	}
	local := c.Local()
	if heir := p.Heir(); heir != nil {
		shown.Successor = heir.ID
	} else if next := local.NextSuccessor(w); next != nil {
		shown.Successor = next.ClientID
	} else {
		shown.Uncovered = p.Declaration != nil
	}
	for _, covered := range p.Covered() {
		if p.CoveredOf(covered.ID)[0] == covered { // a client's other sessions are not named again
			shown.Covers = append(shown.Covers, covered.ID)
		}
	}
	defer local.Guard().Unlock()
	shown.Term, shown.Queued, shown.SetAside = p.Term(), local.Owed(), local.SetAside()
	return shown
}

// HandOver gives a client's messages to its successor until Release, whether or
// not it is connected.
func (o *Operations) HandOver(ctx context.Context, id string) (api.Succession, error) {
	shown, err := o.calls.handOver.CallHome(ctx, id, id)
	if err == nil {
		err = o.peering.Confirm(ctx)
	}
	if err != nil || shown.State == "covered" {
		return shown, err
	}
	// The queue is on its way to the successor's node.
	err = o.service.Follow(ctx, func() error {
		var moved rpc.Poll[api.Succession]
		o.broker.View(func(*broker.Worker) {
			if c := o.broker.Find(id); c != nil && o.peering != nil {
				queue := cmp.Or(o.peering.OtherHalf(c), c)
				moved.AddSubject(rpc.Subject{Session: queue.SessionID.Base()}, func(told api.Succession) { shown = told })
			}
		})
		err := rpc.Conduct(ctx, o.calls.successions, struct{}{}, moved)
		if err == nil && len(moved) > 0 && (shown.Client == "" || shown.State == "waiting" && shown.Successor != "") {
			return peering.ErrMoving
		}
		return err
	})
	return shown, err
}

func (o *Operations) handOverHere(ctx context.Context, id string) (shown api.Succession, err error) {
	err = o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		c, err := o.service.FindHere(id)
		switch {
		case err != nil:
			return err
		case c.Participant() == nil || c.Participant().Declaration == nil:
			return conflict("client %q has no successors", id)
		case c.Half.Client && c.Participant().Held:
			return nil
		case c.Half.Client: // it has been released, and its queue is on its way back
			return peering.ErrMoving
		}
		if err := c.HandOver(w); err != nil {
			return conflict("%v", err)
		}
		shown = o.successionHere(w, c)
		return nil
	})
	return shown, err
}

// Release ends the standing in for a client. Its session keeps its messages for
// its return; a session that has ended goes, with what is left in it.
func (o *Operations) Release(ctx context.Context, id string) error {
	// Ending a maintenance must not discard what the client's earlier sessions left.
	for _, s := range []rpc.Selection{{ClientID: id, Live: true}, {ClientID: id, Ended: true}} {
		switch released, err := o.service.ChangeSessions(ctx, o.calls.release, s); {
		case err != nil:
			return err
		case released.Count > 0:
			return o.awaitWhole(ctx, id)
		}
	}
	return notFound("client %q is not handed over", id)
}

// awaitWhole gives the halves of a released session time to meet. The release stands if they need longer.
func (o *Operations) awaitWhole(ctx context.Context, id string) error {
	err := o.service.Follow(ctx, func() (err error) {
		o.broker.View(func(*broker.Worker) {
			if c := o.broker.Find(id); c != nil && c.Half.Client {
				err = peering.ErrMoving
			}
		})
		return err
	})
	if errors.Is(err, peering.ErrMoving) {
		return nil
	}
	return err
}

func endHandOver(w *broker.Worker, c *broker.Session) (released int) {
	if c.EndHandOver(w) {
		return 1
	}
	return 0
}
