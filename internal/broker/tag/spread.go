package tag

import (
	"cmp"
	"slices"
	"sort"
)

// tolerancePercent is how far apart two workers' loads may be, as a part of the
// mean load. Traffic is noisy, and without it every run would move something.
const tolerancePercent = 5

// item is one value and its load, which cannot be divided.
type item struct {
	value  string
	weight int64
	owner  int // a worker's position
}

// bin is the items that one worker has, lightest first.
type bin struct {
	worker int
	weight int64
	items  []*item
}

// spread gives each item an owner. Items start with a worker that accepts
// them already, or else with the lightest. Then, while it helps, the lightest
// worker takes from the heaviest that can give the one item that best evens
// the two out, or failing that swaps one. The true fewest moves is a bin-packing
// problem; taking the most useful move each time comes close.
//
// Each step lowers the sum of the squared loads, so it ends. Whether there is a
// step depends only on who has what, so a second run takes none.
func spread(items []item, held []field) {
	bins := startingBins(items, held)
	var total int64
	for _, p := range bins {
		total += p.weight
	}
	tolerance := total / int64(len(bins)) / (100 / tolerancePercent)
	for {
		slices.SortFunc(bins, func(a, b *bin) int {
			return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.worker, b.worker))
		})
		if !giveOne(bins, tolerance) && !swapOne(bins, tolerance) {
			return
		}
	}
}

func startingBins(items []item, held []field) []*bin {
	bins := make([]*bin, len(held))
	for i := range bins {
		bins[i] = &bin{worker: i}
	}
	var open []*item
	var holders []*bin
	for i := range items {
		p := &items[i]
		if holders = appendHolders(holders[:0], bins, held, p.value); len(holders) == 1 {
			holders[0].insert(len(holders[0].items), p)
		} else {
			open = append(open, p)
		}
	}
	slices.SortStableFunc(open, func(a, b *item) int { return compareWeights(b, a) })
	for _, p := range open {
		if holders = appendHolders(holders[:0], bins, held, p.value); len(holders) == 0 {
			holders = append(holders, bins...)
		}
		taker := slices.MinFunc(holders, func(a, b *bin) int {
			byWeight, byCount := cmp.Compare(a.weight, b.weight), cmp.Compare(len(a.items), len(b.items))
			if p.weight == 0 {
				// Values with no load yet may get some, so they must not all go to the lightest worker.
				return cmp.Or(byCount, byWeight)
			}
			return cmp.Or(byWeight, byCount)
		})
		taker.insert(len(taker.items), p)
	}
	for _, p := range bins {
		slices.SortStableFunc(p.items, compareWeights)
	}
	return bins
}

// appendHolders appends the workers that name the value or, if none does, those
// that accept it through a range or Any.
func appendHolders(holders, bins []*bin, held []field, value string) []*bin {
	for _, holds := range []func(field, string) bool{field.has, field.accepts} {
		for i, f := range held {
			if holds(f, value) {
				holders = append(holders, bins[i])
			}
		}
		if len(holders) > 0 {
			break
		}
	}
	return holders
}

func compareWeights(a, b *item) int { return cmp.Compare(a.weight, b.weight) }

func giveOne(heaviestFirst []*bin, tolerance int64) bool {
	taker := heaviestFirst[len(heaviestFirst)-1]
	for _, giver := range heaviestFirst {
		gap := giver.weight - taker.weight
		if gap <= tolerance {
			break
		}
		i, left := giver.bestToGive(gap, 0)
		if left == gap {
			continue
		}
		// An item of nearly the whole gap would only make the two trade places.
		if 2*giver.items[i].weight > gap && gap-left <= tolerance {
			i--
		}
		if i >= 0 && giver.items[i].weight > 0 {
			taker.add(giver.take(i))
			return true
		}
	}
	return false
}

func swapOne(heaviestFirst []*bin, tolerance int64) bool {
	taker := heaviestFirst[len(heaviestFirst)-1]
	for _, giver := range heaviestFirst {
		gap := giver.weight - taker.weight
		given, returned, least := -1, -1, gap-tolerance
		if least <= 0 {
			break
		}
		for j, back := range taker.items {
			if i, left := giver.bestToGive(gap, back.weight); left < least {
				given, returned, least = i, j, left
			}
		}
		if given >= 0 {
			back := taker.take(returned)
			taker.add(giver.take(given))
			giver.add(back)
			return true
		}
	}
	return false
}

// bestToGive returns the item that, given in return for this weight, leaves
// the smallest gap either way, and that gap. If none narrows it, left is gap.
func (p *bin) bestToGive(gap, returned int64) (best int, left int64) {
	left = gap
	above := sort.Search(len(p.items), func(i int) bool { return 2*(p.items[i].weight-returned) > gap })
	for i := max(above-1, 0); i <= above && i < len(p.items); i++ {
		after := gap - 2*(p.items[i].weight-returned)
		if after = max(after, -after); after < left {
			best, left = i, after
		}
	}
	return best, left
}

func (p *bin) add(added *item) {
	p.insert(sort.Search(len(p.items), func(i int) bool { return p.items[i].weight > added.weight }), added)
}

func (p *bin) insert(position int, added *item) {
	added.owner = p.worker
	p.weight += added.weight
	p.items = slices.Insert(p.items, position, added)
}

func (p *bin) take(position int) *item {
	taken := p.items[position]
	p.weight -= taken.weight
	p.items = slices.Delete(p.items, position, position+1)
	return taken
}
