package accountimport

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/heirmq/heirmq/internal/access/account"
)

// maxMadeNameBytes keeps the name of a role that the import makes short enough to list.
const maxMadeNameBytes = 200

// addRole returns the names of the roles that hold some rights: none if there are none,
// and several if one cannot hold them all.
func (c *conversion) addRole(name string, held rights) []string {
	rules := c.spell(held)
	if len(rules) == 0 {
		return nil
	}
	return c.store(c.freeName(name), rules)
}

// addNamedRole is addRole for a role of the files, which keeps its name even if it is empty.
func (c *conversion) addNamedRole(name, place string, held rights) []string {
	if err := account.CheckName(name); err != nil {
		name = c.freeName(name)
		c.note(Changed, place, fmt.Sprintf("the role is renamed to %q: %v", name, err))
	}
	return c.store(name, c.spell(held))
}

func (c *conversion) store(name string, rules []account.Rule) (names []string) {
	for next := name; ; next = c.freeName(name) {
		count := min(len(rules), account.MaxRules)
		c.Roles[next], names = account.Role{Rules: rules[:count]}, append(names, next)
		if rules = rules[count:]; len(rules) == 0 {
			return names
		}
	}
}

// freeName gives the same name for the same files, so that a second import finds its roles.
func (c *conversion) freeName(wanted string) string {
	if len(wanted) > maxMadeNameBytes || account.CheckName(wanted) != nil {
		wanted = fmt.Sprintf("role-%.8x", sha256.Sum256([]byte(wanted)))
	}
	for name, number := wanted, 2; ; name, number = fmt.Sprintf("%s-%d", wanted, number), number+1 {
		if _, taken := c.Roles[name]; !taken && !c.reserved[name] {
			return name
		}
	}
}

// spell gives the rules of a role, the denials first.
func (c *conversion) spell(held rights) []account.Rule {
	rules := []account.Rule{}
	for _, lists := range [][2][]rule{{held[reading].denials, held[writing].denials}, {held[reading].grants, held[writing].grants}} {
		positions := map[string]int{}
		for action, access := range []account.Access{reading: account.Read, writing: account.Write} {
			for _, r := range lists[action] {
				topic, ok := c.topicOf(r)
				if !ok {
					continue
				}
				if _, found := positions[topic]; !found {
					positions[topic], rules = len(rules), append(rules, account.Rule{Topic: topic})
				}
				field := &rules[positions[topic]].Allow
				if r.deny {
					field = &rules[positions[topic]].Deny
				}
				if *field == "" {
					*field = access
				} else if *field != access {
					*field = account.ReadWrite
				}
			}
		}
	}
	return rules
}

// whyUnspellable says why a role cannot hold a filter, if it cannot.
func whyUnspellable(f filter) string {
	if f.has("%u") || f.has("%c") {
		return "%u and %c are plain text in this rule, but a role always replaces them"
	}
	if err := (account.Rule{Allow: account.Read, Topic: f.String()}).Check(); err != nil {
		return err.Error()
	}
	return ""
}

// topicOf leaves out a grant that a role cannot hold, and widens such a denial.
func (c *conversion) topicOf(r rule) (topic string, ok bool) {
	cause := whyUnspellable(r.filter)
	if cause == "" {
		return r.filter.String(), true
	}
	if !r.deny {
		c.noteTopics(Narrower, r.place, r.filter, "the grant is left out: "+cause)
		return "", false
	}
	levels := strings.Split(string(r.filter), "/")
	for i, level := range levels {
		if level != "" && whyUnspellable(filter(level)) != "" {
			levels[i] = "+"
		}
	}
	wider := filter(strings.Join(levels, "/"))
	if len(wider) > account.MaxNameBytes {
		wider = wider[:strings.LastIndex(string(wider[:account.MaxNameBytes-1]), "/")+1] + "#"
	}
	if !wider.covers(r.filter) { // no wildcard stands for a first level with a $
		c.refuse(r.place, fmt.Sprintf("the denial of %.200q cannot be kept: %s", r.filter, cause))
	}
	c.noteTopics(Narrower, r.place, wider, fmt.Sprintf("the denial of %.200q is widened to these topics: %s", r.filter, cause))
	return wider.String(), true
}
