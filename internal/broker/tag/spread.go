package tag

import (
	"cmp"
	"slices"
	"sort"
)

// tolerancePercent is how far apart two workers' loads may be, as a part of the
// mean load. Traffic is noisy, and without it every run would move something.
const tolerancePercent = 5

// parcel is one value and its load, which cannot be divided.
type parcel struct {
	value  string
	weight int64
	owner  int // a worker's position
}

// pile is the parcels that one worker has, lightest first.
type pile struct {
	worker  int
	weight  int64
	parcels []*parcel
}

// spread gives each parcel an owner. Parcels start with a worker that accepts
// them already, or else with the lightest. Then, while it helps, the lightest
// worker takes from the heaviest that can give the one parcel that best evens
// the two out, or failing that swaps one. The true fewest moves is a bin-packing
// problem; taking the most useful move each time comes close.
//
// Each step lowers the sum of the squared loads, so it ends. Whether there is a
// step depends only on who has what, so a second run takes none.
func spread(parcels []parcel, held []field) {
	piles := startingPiles(parcels, held)
	var total int64
	for _, p := range piles {
		total += p.weight
	}
	tolerance := total / int64(len(piles)) / (100 / tolerancePercent)
	for {
		slices.SortFunc(piles, func(a, b *pile) int {
			return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.worker, b.worker))
		})
		if !giveOne(piles, tolerance) && !swapOne(piles, tolerance) {
			return
		}
	}
}

func startingPiles(parcels []parcel, held []field) []*pile {
	piles := make([]*pile, len(held))
	for i := range piles {
		piles[i] = &pile{worker: i}
	}
	var open []*parcel
	var holders []*pile
	for i := range parcels {
		p := &parcels[i]
		if holders = appendHolders(holders[:0], piles, held, p.value); len(holders) == 1 {
			holders[0].insert(len(holders[0].parcels), p)
		} else {
			open = append(open, p)
		}
	}
	slices.SortStableFunc(open, func(a, b *parcel) int { return compareWeights(b, a) })
	for _, p := range open {
		if holders = appendHolders(holders[:0], piles, held, p.value); len(holders) == 0 {
			holders = append(holders, piles...)
		}
		taker := slices.MinFunc(holders, func(a, b *pile) int {
			byWeight, byCount := cmp.Compare(a.weight, b.weight), cmp.Compare(len(a.parcels), len(b.parcels))
			if p.weight == 0 {
				// Silent values may wake up, so they must not all land on the lightest.
				return cmp.Or(byCount, byWeight)
			}
			return cmp.Or(byWeight, byCount)
		})
		taker.insert(len(taker.parcels), p)
	}
	for _, p := range piles {
		slices.SortStableFunc(p.parcels, compareWeights)
	}
	return piles
}

// appendHolders appends the workers that name the value or, if none does, those
// that accept it through a range or Any.
func appendHolders(holders, piles []*pile, held []field, value string) []*pile {
	for _, holds := range []func(field, string) bool{field.has, field.accepts} {
		for i, f := range held {
			if holds(f, value) {
				holders = append(holders, piles[i])
			}
		}
		if len(holders) > 0 {
			break
		}
	}
	return holders
}

func compareWeights(a, b *parcel) int { return cmp.Compare(a.weight, b.weight) }

func giveOne(heaviestFirst []*pile, tolerance int64) bool {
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
		// A parcel of nearly the whole gap would only make the two trade places.
		if 2*giver.parcels[i].weight > gap && gap-left <= tolerance {
			i--
		}
		if i >= 0 && giver.parcels[i].weight > 0 {
			taker.add(giver.take(i))
			return true
		}
	}
	return false
}

func swapOne(heaviestFirst []*pile, tolerance int64) bool {
	taker := heaviestFirst[len(heaviestFirst)-1]
	for _, giver := range heaviestFirst {
		gap := giver.weight - taker.weight
		given, returned, least := -1, -1, gap-tolerance
		if least <= 0 {
			break
		}
		for j, back := range taker.parcels {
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

// bestToGive returns the parcel that, given in return for this weight, leaves
// the smallest gap either way, and that gap. If none narrows it, left is gap.
func (p *pile) bestToGive(gap, returned int64) (best int, left int64) {
	left = gap
	above := sort.Search(len(p.parcels), func(i int) bool { return 2*(p.parcels[i].weight-returned) > gap })
	for i := max(above-1, 0); i <= above && i < len(p.parcels); i++ {
		after := gap - 2*(p.parcels[i].weight-returned)
		if after = max(after, -after); after < left {
			best, left = i, after
		}
	}
	return best, left
}

func (p *pile) add(added *parcel) {
	p.insert(sort.Search(len(p.parcels), func(i int) bool { return p.parcels[i].weight > added.weight }), added)
}

func (p *pile) insert(position int, added *parcel) {
	added.owner = p.worker
	p.weight += added.weight
	p.parcels = slices.Insert(p.parcels, position, added)
}

func (p *pile) take(position int) *parcel {
	taken := p.parcels[position]
	p.weight -= taken.weight
	p.parcels = slices.Delete(p.parcels, position, position+1)
	return taken
}
