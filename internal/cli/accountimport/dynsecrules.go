package accountimport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

const (
	controlRoot = "$CONTROL"
	shareRoot   = "$share"
	// maxLevels is the same as for an ACL file.
	maxLevels = 1024
)

// A pluginRole is a role of the dynamic security plugin. Each list is in the order in which Mosquitto reads it.
type pluginRole struct {
	name, place                       string
	send, receive, literals, patterns []rule
	refusesWildcards                  bool

	// alone is what a client with no other role may do, and becomes names the roles that say so.
	alone   rights
	becomes []string
}

// findRoots lists $SYS and the like. Mosquitto's defaults cover every topic that
// starts with $, which no filter does, so they are spelled out for these.
func findRoots(file *dynsecFile) []string {
	roots := []string{"$SYS"}
	for _, role := range file.Roles {
		for _, acl := range role.ACLs {
			root, _, _ := strings.Cut(acl.Topic, "/")
			if acl.Allow && strings.HasPrefix(root, "$") && !strings.HasPrefix(root, controlRoot) && root != shareRoot && topic.CheckName(root, maxLevels) == nil {
				roots = append(roots, root)
			}
		}
	}
	slices.Sort(roots)
	return slices.Compact(roots)
}

func (d *dynsec) readRole(listed dynsecRole) (*pluginRole, error) {
	role := &pluginRole{name: listed.RoleName, place: d.placeOf("role", listed.RoleName)}
	if role.refusesWildcards = listed.AllowWildcardSubs != nil && !*listed.AllowWildcardSubs; role.refusesWildcards {
		d.note(Changed, role.place, "allowwildcardsubs is not kept: a filter with a wildcard is accepted, and brings the topics that the client could subscribe to one by one")
	}
	acls := slices.Clone(listed.ACLs)
	slices.SortStableFunc(acls, func(a, b dynsecACL) int { return cmp.Compare(d.priority(&b.Priority), d.priority(&a.Priority)) })
	seen := map[[2]string]dynsecACL{}
	for _, acl := range acls {
		kind := strings.ToLower(acl.ACLType)
		if err := topic.CheckFilter(acl.Topic, maxLevels); err != nil {
			return nil, fmt.Errorf("%s: %.200q: %w", role.place, acl.Topic, err)
		}
		key := [2]string{kind, acl.Topic}
		if other, found := seen[key]; found && (other.Allow != acl.Allow || other.Priority != acl.Priority) {
			return nil, fmt.Errorf("%s: two %.40s rules for %.200q differ; delete one", role.place, acl.ACLType, acl.Topic)
		}
		seen[key] = acl

		r := rule{filter: filter(acl.Topic), deny: !acl.Allow, place: role.place}
		switch {
		case r.filter.startsWith(controlRoot):
			d.noteTopics(Narrower, role.place, r.filter, "the rule is left out, since nothing is managed through $CONTROL here; use an operator's token")
		case kind == "publishclientsend":
			role.send = append(role.send, d.withNames(r))
		case kind == "publishclientreceive":
			role.receive = append(role.receive, d.withNames(r))
		case kind == "subscribeliteral":
			role.literals = append(role.literals, r)
		case kind == "subscribepattern":
			role.patterns = append(role.patterns, d.withRoots(d.withNames(r))...)
		case kind != "unsubscribeliteral" && kind != "unsubscribepattern":
			d.noteTopics(Doubtful, role.place, r.filter, fmt.Sprintf("%.40q is no acltype, so the rule is skipped, as it is in Mosquitto", acl.ACLType))
		case r.deny:
			d.noteTopics(Changed, role.place, r.filter, "a client may always unsubscribe")
		}
	}
	return role, nil
}

// withNames marks what Mosquitto replaces: a whole level, and only since 2.1.
func (d *dynsec) withNames(r rule) rule {
	levels := strings.Split(string(r.filter), "/")
	for i, level := range levels {
		switch {
		case level != "%u" && level != "%c":
		case d.is21:
			levels[i] = marking.Replace(level)
		default:
			d.note(Doubtful, d.path, `the file is read as Mosquitto 2.0 reads it, to which %u and %c are plain text; if it is for 2.1, add "changeIndex": 0 to it`)
		}
	}
	return r.on(filter(strings.Join(levels, "/")))
}

// withRoots spells out that in 2.0 a wildcard at the start of a subscribePattern covers $ too.
func (d *dynsec) withRoots(r rule) []rule {
	rules := []rule{r}
	if d.is21 || !r.filter.startsWithWildcard() || !d.spend(stepsPerRule*len(d.roots)) {
		return rules
	}
	for _, root := range d.roots {
		rules = append(rules, r.on(r.filter.under(root)))
	}
	if r.deny {
		return append(rules, r.on(r.filter.under(shareRoot)))
	}
	if d.defaults.PublishClientReceive {
		d.noteOtherRoots()
	}
	return rules
}

func (d *dynsec) noteOtherRoots() {
	d.note(Narrower, d.defaultsPlace(), fmt.Sprintf("of the topics that start with $, the defaults cover only those under %.200s", strings.Join(d.roots, ", ")))
}

// byDefault gives the rules that stand for a default of "allow".
func (d *dynsec) byDefault(action int) []rule {
	rules := []rule{{filter: "#", place: d.defaultsPlace()}}
	for _, root := range d.roots {
		if (action == reading || !strings.HasPrefix(root, "$SYS")) && d.spend(stepsPerRule) { // Mosquitto keeps clients from writing there
			rules = append(rules, rules[0].on(filter(root+"/#")))
		}
	}
	return rules
}

// rightsOf gives what a client may do that has these roles, in this order.
func (d *dynsec) rightsOf(roles ...*pluginRole) rights {
	var send, receive []rule
	for _, role := range roles {
		if !d.spend(len(role.send) + len(role.receive)) {
			return rights{}
		}
		send, receive = append(send, role.send...), append(receive, role.receive...)
	}
	if d.defaults.PublishClientSend {
		send = append(send, d.byDefault(writing)...)
	}
	if d.defaults.PublishClientReceive {
		receive = append(receive, d.byDefault(reading)...)
	}
	if d.defaults.PublishClientSend || d.defaults.PublishClientReceive && d.defaults.Subscribe {
		d.noteOtherRoots()
	}

	// A client reads only what it may both subscribe to and receive.
	subscribable := d.flatten(d.subscriptions(roles))
	read := d.flatten(d.restrict(receive, subscribable.grants))
	for _, denial := range subscribable.denials {
		if len(d.overlapping(denial.filter, read.grants)) > 0 {
			d.noteTopics(Narrower, denial.place, denial.filter, "the denial of subscribing now keeps these topics from the client, while in Mosquitto a wider filter may bring them")
		}
		read.add(denial)
	}
	return rights{reading: read, writing: d.flatten(send)}
}

// subscriptions turns the rules on which filters a client may give into ordered
// rules on the topics that it can get by them.
func (d *dynsec) subscriptions(roles []*pluginRole) (ordered []rule) {
	var refusesWildcards bool
	var sharedDenials []rule
	refused := map[filter]bool{}
	take := func(r rule) {
		switch {
		case !r.filter.startsWith(shareRoot + "/"):
			ordered = append(ordered, r)
		case r.deny:
			sharedDenials = append(sharedDenials, r)
			if d.is21 || r.filter != shareRoot+"/#" { // which may be withRoots's, and not the file's
				d.noteTopics(Changed, r.place, r.filter, "a client may share a subscription to any topic that it may read")
			}
		default:
			ordered = append(ordered, d.unshared(r, sharedDenials)...)
		}
	}
	for _, role := range roles {
		if !d.spend(len(role.literals) + len(role.patterns)) {
			return nil
		}
		refusesWildcards = refusesWildcards || role.refusesWildcards
		for _, r := range role.literals {
			switch {
			case !r.filter.hasWildcard():
				take(r)
			case r.deny:
				refused[r.filter] = true
				d.noteTopics(Changed, r.place, r.filter, "a subscription to this very filter is accepted, and brings the topics that the client could get by other filters")
			case !refusesWildcards && !refused[r.filter]:
				take(r)
			}
		}
		for _, r := range role.patterns {
			if r.deny && r.filter == "/#" && !d.is21 { // 2.0 takes this pattern to cover the filter #
				refused["#"] = true
			}
			take(r)
		}
	}
	if d.defaults.Subscribe {
		ordered = append(ordered, d.byDefault(reading)...)
	}
	return ordered
}

// unshared gives the grant of the topics that a grant of $share/GROUP/FILTER leads to.
func (d *dynsec) unshared(r rule, earlierDenials []rule) []rule {
	_, afterRoot, _ := r.filter.cut()
	group, topics, _ := afterRoot.cut()
	if group == "#" {
		topics = "#"
	}
	switch {
	case topics == "" || group == "":
		return nil
	case len(d.overlapping(r.filter, earlierDenials)) > 0:
		d.noteTopics(Narrower, r.place, topics, fmt.Sprintf("the grant of %q is left out, since a denial of shared subscriptions comes before it", r.filter))
		return nil
	}
	d.noteTopics(Changed, r.place, topics, fmt.Sprintf("the grant of %q becomes one of reading these topics, in any group or in none; denials of them hold for it too", r.filter))
	if topics.startsWithWildcard() {
		for _, root := range d.roots {
			d.noteTopics(Narrower, r.place, topics.under(root), fmt.Sprintf("the grant of %q does not reach these topics, since they start with $", r.filter))
		}
	}
	return []rule{r.on(topics)}
}

// restrict cuts the grants among ordered rules down to the topics of limits.
func (d *dynsec) restrict(ordered, limits []rule) (restricted []rule) {
	// doubtful holds the grants and limits whose common topics depend on a name.
	var doubtful [][2]rule
	var grants []rule
	noteLosses := func() {
		for _, pair := range doubtful {
			one, _ := pair[0].filter.within(pair[1].filter)
			if other, _ := pair[1].filter.within(pair[0].filter); !d.covered(one, grants) && !d.covered(other, grants) {
				d.noteTopics(Narrower, pair[0].place, one, fmt.Sprintf("only a client with certain names may both receive these topics and subscribe to them by %q (%s), which a role cannot say", pair[1].filter, pair[1].place))
			}
		}
		doubtful = nil
	}
	for _, r := range ordered {
		if r.deny {
			noteLosses()
			restricted = append(restricted, r)
			continue
		}
		for _, limit := range d.overlapping(r.filter, limits) {
			if !d.spend(stepsPerRule) {
				return nil
			}
			common, exact := r.filter.within(limit.filter)
			if !exact {
				doubtful = append(doubtful, [2]rule{r, limit})
				continue
			}
			grant := r.on(common)
			if common != r.filter { // a note should lead to the rule that has these topics
				grant.place = limit.place
			}
			grants, restricted = append(grants, grant), append(restricted, grant)
		}
	}
	noteLosses()
	return restricted
}
