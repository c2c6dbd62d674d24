package workload

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// sequencerPauses is the longest wait before a request, in units of [Options.Pause]. It is
// long because each request, unlike a publisher's message, costs the cluster commits of
// its own.
const sequencerPauses = 60

// A sequencer is a publisher that numbers its messages in a web sequence. It has
// several requests under way, and sends each again until it is acknowledged.
type sequencer struct {
	workload *Workload
	id       string
	index    int
	// roams sends each request to any node, so that the sequence keeps moving.
	// Otherwise it keeps to one for as long as that answers.
	roams bool
	home  atomic.Uint32

	sent, acknowledged atomic.Uint32
	slots              [requestsAtOnce]requestSlot
}

// A requestSlot sends one of a sequencer's requests at a time. Its number is 0 between
// them.
type requestSlot struct {
	random *rand.Rand
	number uint32
	// tries lengthens the timeout with each attempt, or a cluster that is only slow would
	// never answer in time.
	tries int
}

func (w *Workload) addSequencers() {
	for i := range 2 {
		p := &sequencer{workload: w, id: fmt.Sprint("sequencer-", i), index: w.sources(Team{}), roams: i == 0}
		for j := range p.slots {
			p.slots[j].random = rand.New(rand.NewPCG(w.seed, uint64(p.index)<<32|uint64(j)))
		}
		w.sequencers = append(w.sequencers, p)
	}
}

// post runs the sequencers until ctx ends or, if they are finishing, until all that they have begun is acknowledged.
func (w *Workload) post(ctx context.Context, finishing bool) {
	var running sync.WaitGroup
	for _, p := range w.sequencers {
		for i := range p.slots {
			running.Go(func() { p.run(ctx, &p.slots[i], finishing) })
		}
	}
	running.Wait()
}

func (p *sequencer) run(ctx context.Context, slot *requestSlot, finishing bool) {
	for w := p.workload; ctx.Err() == nil && w.Err() == nil && (!finishing || slot.number != 0); {
		if slot.number == 0 {
			if rest(ctx, slot.random, sequencerPauses*w.options.Pause); ctx.Err() != nil {
				return
			}
			slot.number, slot.tries = p.sent.Add(1), 0
		}
		// This wait often lets a higher number arrive first.
		rest(ctx, slot.random, retryWait+sequencerPauses/4*w.options.Pause)
		if urls := w.options.Web(); len(urls) > 0 {
			p.try(ctx, slot, urls)
		}
	}
}

func (p *sequencer) try(ctx context.Context, slot *requestSlot, urls []string) {
	w, home := p.workload, p.home.Load()
	slot.tries++
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(time.Duration(slot.tries)*w.options.Patience, math.MaxInt64))
	defer cancel()
	url := urls[home%uint32(len(urls))]
	event := Event{Kind: Sent, Visit: Visit{Client: p.id, Node: url}, Message: Message{topicOf(p.index), slot.number}, QoS: 2}
	w.recorder.record(event)
	acknowledged, err := postNumbered(ctx, &w.http, url, topicOf(p.index), uint64(slot.number), payloadOf(p.index, slot.number))
	if err != nil {
		w.fail("%s: %w", event, err)
	}
	if p.roams || !acknowledged {
		p.home.CompareAndSwap(home, slot.random.Uint32())
	}
	if acknowledged {
		event.Kind, slot.number = Acknowledged, 0
		w.recorder.record(event)
		p.acknowledged.Add(1)
	}
}
