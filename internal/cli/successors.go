package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func successorsCommand(r *remote) *cobra.Command {
	return newListingGroup("successors", "See and set who stands in for a failed client",
		listSuccessionsCommand(r),
		r.command("show CLIENT", "Show a client's declaration and offer", showTerms),
		setSuccessorsCommand(r),
		offerCommand(r),
		clearTermsCommand(r),
		explained(r.command("hand-over CLIENT", "Give a client's messages to its successor, for maintenance", handOver),
			"The hand-over lasts until heirmq successors release."),
		explained(r.command("release CLIENT", "End a hand-over", release),
			"The client's session keeps its messages. One that has already ended is discarded,\nwith what is left in it."),
	)
}

func listSuccessionsCommand(r *remote) *cobra.Command {
	var onlyUncovered bool
	command := r.command("list", "List who covers whom, and who is uncovered", func(ctx context.Context, c *call) error {
		successions := listing[api.Succession]{
			header: []string{"CLIENT", "STATE", "SUCCESSOR", "QUEUED", "SET ASIDE", "DECLARED", "OFFER", "COVERING"},
			row:    successionRow,
			empty:  "No client has named a successor or made an offer.",
		}
		if onlyUncovered {
			successions.empty = "No client that has named a successor is uncovered."
		}
		return successions.print(c.output, func(yield func(api.Succession, error) bool) {
			for s, err := range c.broker.Successions(ctx) {
				if (err != nil || s.Uncovered || !onlyUncovered) && !yield(s, err) {
					return
				}
			}
		})
	})
	command.Flags().BoolVar(&onlyUncovered, "uncovered", false, "only clients for whom nobody on their list can stand in")
	return explained(command, "SUCCESSOR is who stands in, or else who would if the client failed now.")
}

func successionRow(s api.Succession) []string {
	state, successor, declared, offer := s.State, shown(s.Successor), "", ""
	if s.Held {
		state += " (by hand)"
	}
	if s.NodeDown {
		state += " (node down)"
	}
	if s.Replaced {
		state += " (old session)"
	}
	if s.Uncovered {
		successor = "(uncovered)"
	}
	if s.Declaration != nil {
		declared = shownSuccessors(s.Declaration.Successors)
	}
	if s.Offer != nil {
		offer = offerKind(*s.Offer)
	}
	return []string{shown(s.Client), state, successor, number(s.Queued), number(s.SetAside), declared, offer, shownList(s.Covers)}
}

// The API percent-encodes some ids in a declaration. People see and type them plain.
func shownSuccessors(encoded []string) string {
	names := make([]string, len(encoded))
	for i, item := range encoded {
		name, _ := url.PathUnescape(item)
		names[i] = cmp.Or(name, item)
	}
	return shownList(names)
}

func offerKind(offer api.Offer) string {
	if offer.Standby {
		return "standby"
	}
	return "working"
}

// terms are what a client has asked for and agreed to.
type terms struct {
	Declaration *api.Successors `json:"declaration,omitempty"`
	Offer       *api.Offer      `json:"offer,omitempty"`
}

// ifFound turns "not found" into nil.
func ifFound[T any](value T, err error) (*T, error) {
	if errors.Is(err, api.ErrNotFound) {
		return nil, nil
	}
	return &value, err
}

func readTerms(ctx context.Context, c *call) (found terms, err error) {
	if found.Declaration, err = ifFound(c.broker.Successors(ctx, c.args[0])); err == nil {
		found.Offer, err = ifFound(c.broker.Offer(ctx, c.args[0]))
	}
	return found, err
}

func showTerms(ctx context.Context, c *call) error {
	found, err := readTerms(ctx, c)
	if err != nil {
		return err
	}
	if found == (terms{}) {
		return fmt.Errorf("client %q has named no successor and made no offer", c.args[0])
	}
	return report(c.output, found, func() { found.print(c.output, c.args[0]) })
}

func (terms terms) print(out *output, client string) {
	t := newTable(out)
	t.add("Client", shown(client))
	if d := terms.Declaration; d != nil {
		t.add("Successors", shownSuccessors(d.Successors))
		t.addIf("  set by", d.Source)
		t.add("  on", d.On)
		t.add("  grace", time.Duration(d.Grace).String())
		t.addIf("  stall", unlessZero(time.Duration(d.Stall)))
		t.addIf("  expiry", unlessZero(time.Duration(d.Expiry)))
		t.addIf("  vendor", d.Vendor)
	}
	if o := terms.Offer; o != nil {
		inherits := "what its own filters match"
		if o.All {
			inherits = "everything"
		}
		t.add("Offer", offerKind(*o))
		t.addIf("  set by", o.Source)
		t.add("  inherits", inherits)
		t.addIf("  for", shownList(o.For))
		t.addIf("  capacity", unlessZero(o.Capacity))
		t.addIf("  vendor", o.Vendor)
		t.addIf("  mac", o.MAC)
	}
	t.end()
}

func unlessZero[N int | time.Duration](n N) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}

func setSuccessorsCommand(r *remote) *cobra.Command {
	var declaration api.Successors
	command := r.command("set CLIENT SUCCESSOR...", "Name a client's successors, best first", func(ctx context.Context, c *call) error {
		if c.command.Flags().Changed("expiry") && declaration.Expiry == 0 {
			return errors.New("--expiry must be longer than zero; leave it out for 24h")
		}
		names, err := splitList(strings.Join(c.args[1:], ","))
		if err != nil {
			return err
		}
		for _, name := range names {
			declaration.Successors = append(declaration.Successors, strings.ReplaceAll(name, "%", "%25"))
		}
		stored, err := c.broker.SetSuccessors(ctx, c.args[0], declaration)
		if err != nil {
			return err
		}
		err = report(c.output, stored, func() { terms{Declaration: &stored}.print(c.output, c.args[0]) })
		noteMissingOffers(ctx, c, names)
		return err
	})
	flags := command.Flags()
	flags.StringVar(&declaration.On, "on", "failure", "the `EVENT` that hands over: failure, or any, which adds a clean disconnect")
	flags.DurationVar((*time.Duration)(&declaration.Grace), "grace", 0, "wait this `TIME` for a reconnect first")
	flags.DurationVar((*time.Duration)(&declaration.Stall), "stall", 0, "count the client as failed if it acknowledges nothing for this `TIME`")
	flags.DurationVar((*time.Duration)(&declaration.Expiry), "expiry", 0, "stand in for this `TIME` after its session has ended (default 24h)")
	flags.StringVar(&declaration.Vendor, "vendor", "", "the `VENDOR` whose offers * chooses from")
	return explained(command, "A successor is a client id, mac:MAC, or * for the least loaded offer. It needs\nan offer. This list wins over one that the client declares itself.",
		"heirmq successors set worker spare-1 spare-2 --grace 5s")
}

// noteMissingOffers catches the likeliest slip: a successor that never agreed.
func noteMissingOffers(ctx context.Context, c *call, successors []string) {
	for _, name := range successors {
		if name == "*" || strings.HasPrefix(name, "mac:") {
			continue
		}
		switch offer, err := c.broker.Offer(ctx, name); {
		case name == c.args[0]:
			c.note("%s cannot stand in for itself, and is passed over.", shown(name))
		case errors.Is(err, api.ErrNotFound):
			c.note("%s cannot stand in until it has an offer; see heirmq successors offer.", shown(name))
		case len(offer.For) > 0 && !slices.Contains(offer.For, c.args[0]):
			c.note("%s cannot stand in while its offer is only for %s.", shown(name), shownList(offer.For))
		}
	}
}

func offerCommand(r *remote) *cobra.Command {
	var offer api.Offer
	command := r.command("offer CLIENT", "Make a client available as a successor", func(ctx context.Context, c *call) error {
		if err := refuseEmptyFlags(c, "for"); err != nil {
			return err
		}
		stored, err := c.broker.SetOffer(ctx, c.args[0], offer)
		if err != nil {
			return err
		}
		return report(c.output, stored, func() { terms{Offer: &stored}.print(c.output, c.args[0]) })
	})
	flags := command.Flags()
	flags.BoolVar(&offer.Standby, "standby", false, "its own filters receive only what it inherits")
	flags.BoolVar(&offer.All, "all", false, "inherit everything, not only what its own filters match")
	flags.StringSliceVar(&offer.For, "for", nil, "stand in only for these `CLIENTS`, separated by commas")
	flags.IntVar(&offer.Capacity, "capacity", 0, "stand in for at most `N` clients at once")
	flags.StringVar(&offer.Vendor, "vendor", "", "its `VENDOR`")
	flags.StringVar(&offer.MAC, "mac", "", "the `MAC` address by which others may name it")
	_ = command.RegisterFlagCompletionFunc("for", r.completeClient)
	return explained(command, "This offer wins over one that the client makes itself.", "heirmq successors offer spare --standby --for worker")
}

func clearTermsCommand(r *remote) *cobra.Command {
	var ofOffer bool
	command := r.command("clear CLIENT", "Withdraw the successors, or the offer, that an operator set", func(ctx context.Context, c *call) error {
		found, err := readTerms(ctx, c)
		if err != nil {
			return err
		}
		withdraw, what, set := c.broker.ClearSuccessors, "successors", found.Declaration != nil && found.Declaration.Source == "operator"
		if ofOffer {
			withdraw, what, set = c.broker.ClearOffer, "offer", found.Offer != nil && found.Offer.Source == "operator"
		}
		if !set {
			c.note("%s had no %s from an operator, so nothing has changed.", shown(c.args[0]), what)
			return report(c.output, struct{}{}, func() {})
		}
		if err := withdraw(ctx, c.args[0]); err != nil {
			return err
		}
		return c.done("%s has no %s from an operator now. What it asks for itself applies.", shown(c.args[0]), what)
	})
	command.Flags().BoolVar(&ofOffer, "offer", false, "withdraw the offer instead of the successors")
	return command
}

func handOver(ctx context.Context, c *call) error {
	s, err := c.broker.HandOver(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, s, func() {
		c.line("%s stands in for %s (term %d) until heirmq successors release.", shown(s.Successor), shown(c.args[0]), s.Term)
	})
}

func release(ctx context.Context, c *call) error {
	if err := c.broker.Release(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Released %s.", shown(c.args[0]))
}
