package accountimport

import (
	"fmt"
	"slices"
)

// In Mosquitto the first rule that matches decides. In a role any denial wins.
// This file turns the one into the other.

const (
	// maxSteps bounds the comparisons of filters in one import to some seconds' worth.
	maxSteps = 500_000_000
	// stepsPerRule is charged for a rule that is made of two others, which bounds memory too.
	stepsPerRule = 250
)

// A rule grants or denies one action.
type rule struct {
	filter filter
	deny   bool
	// place is where the files have it.
	place string
}

func (r rule) on(f filter) rule {
	r.filter = f
	return r
}

// A ruleSet allows the topics that a grant matches and no denial does.
type ruleSet struct{ grants, denials []rule }

func (s *ruleSet) add(r rule) {
	if r.deny {
		s.denials = append(s.denials, r)
	} else {
		s.grants = append(s.grants, r)
	}
}

// The actions, as indexes of rights.
const (
	reading = iota
	writing
)

// rights are what a role holds.
type rights [2]ruleSet

func (r rights) empty() bool {
	return len(r[reading].grants)+len(r[reading].denials)+len(r[writing].grants)+len(r[writing].denials) == 0
}

// together gives the rights of an account with all these roles.
func together(roles ...rights) (all rights) {
	for _, role := range roles {
		for action, set := range role {
			all[action].grants = append(all[action].grants, set.grants...)
			all[action].denials = append(all[action].denials, set.denials...)
		}
	}
	return all
}

// spend reports whether the work may go on. Once it may not, the results are wrong,
// and the import fails.
func (c *conversion) spend(steps int) bool {
	c.stepsLeft = max(c.stepsLeft-steps, -1)
	return c.stepsLeft >= 0
}

func (c *conversion) covered(f filter, by []rule) bool {
	return c.spend(len(by)) && slices.ContainsFunc(by, func(r rule) bool { return r.filter.covers(f) })
}

func (c *conversion) overlapping(f filter, rules []rule) (found []rule) {
	if !c.spend(len(rules)) {
		return nil
	}
	for _, r := range rules {
		if r.filter.overlaps(f) && c.spend(1) {
			found = append(found, r)
		}
	}
	return found
}

// flatten gives a set that allows no more than the ordered rules do, and notes where it allows less.
func (c *conversion) flatten(ordered []rule) (flat ruleSet) {
	var denials []rule
	var grantsBefore []int
	for _, r := range ordered {
		switch {
		case c.covered(r.filter, denials):
		case !r.deny:
			flat.add(r)
		case !c.covered(r.filter, flat.grants):
			denials, grantsBefore = append(denials, r), append(grantsBefore, len(flat.grants))
		}
	}
	for i, denial := range denials {
		earlier := c.overlapping(denial.filter, flat.grants[:grantsBefore[i]])
		if len(earlier) == 0 {
			flat.add(denial)
			continue
		}
		// As it is, the denial would win over the earlier grants. It is needed only
		// where it holds back a later one.
		for _, later := range c.overlapping(denial.filter, flat.grants[grantsBefore[i]:]) {
			needed, _ := denial.filter.within(later.filter)
			if !c.spend(stepsPerRule) || c.covered(needed, earlier) {
				continue
			}
			flat.add(denial.on(needed))
			for _, grant := range c.overlapping(needed, earlier) {
				lost, _ := grant.filter.within(needed)
				c.noteTopics(Narrower, grant.place, lost, fmt.Sprintf("in Mosquitto this grant comes before the denial of %q (%s), but in a role a denial wins", denial.filter, denial.place))
			}
		}
	}
	return flat
}

// same reports whether two rights are sure to allow the same.
func (c *conversion) same(a, b rights) bool {
	return c.implies(a[reading], b[reading]) && c.implies(b[reading], a[reading]) &&
		c.implies(a[writing], b[writing]) && c.implies(b[writing], a[writing])
}

// implies reports whether b is sure to allow all that a does.
func (c *conversion) implies(a, b ruleSet) bool {
	granted := map[filter]bool{} // which spares a long list the search
	for _, grant := range b.grants {
		granted[grant.filter] = true
	}
	for _, grant := range a.grants {
		if !granted[grant.filter] && !c.covered(grant.filter, b.grants) && !c.covered(grant.filter, a.denials) {
			return false
		}
	}
	for _, denial := range b.denials {
		if !c.covered(denial.filter, a.denials) && len(c.overlapping(denial.filter, a.grants)) > 0 {
			return false
		}
	}
	return c.spend(len(a.grants) + len(b.grants))
}
