package accountimport

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

// These tests draw files from a seed, and ask a slow model of Mosquitto about every
// user, client id and topic of a small world. The accounts must never allow more, and
// less only for topics that a note names.

var (
	modelUsers   = []string{"a", "ann"}
	modelClients = []string{"b", "pump"}
	modelTopics  = func() (topics []string) {
		levels := []string{"a", "b", "ann", "pump", "%u"}
		for _, first := range append(levels, "$SYS") {
			topics = append(topics, first)
			for _, second := range levels {
				topics = append(topics, first+"/"+second, first+"/"+second+"/a", first+"/"+second+"/b")
			}
		}
		return topics
	}()
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawFilter(random *rand.Rand) string {
	levels := []string{pick(random, "a", "a", "a", "a", "a", "b", "+", "+", "#", "#", "$SYS", "%u", "%c")}
	for len(levels) < 3 && levels[len(levels)-1] != "#" && random.IntN(4) > 0 {
		levels = append(levels, pick(random, "a", "a", "b", "b", "+", "+", "#", "#", "#", "%u", "%c"))
	}
	return strings.Join(levels, "/")
}

// A question is whether a client may read or write a topic.
type question struct {
	user, client, topic string
	write               bool
}

func (q question) fill(filter string) string {
	return strings.NewReplacer("%u", q.user, "%c", q.client).Replace(filter)
}

func (r *Result) allows(q question) (allowed bool) {
	about := func(access account.Access) bool {
		return access == account.ReadWrite || access == account.Write && q.write || access == account.Read && !q.write
	}
	for _, role := range r.Accounts[q.user].Roles {
		for _, rule := range r.Roles[role].Rules {
			if !about(cmp.Or(rule.Allow, rule.Deny)) || !topic.Match(q.fill(rule.Topic), q.topic) {
				continue
			}
			if rule.Deny != "" {
				return false
			}
			allowed = true
		}
	}
	return allowed
}

func (r *Result) notesLossOf(q question) bool {
	return slices.ContainsFunc(r.Notes, func(note Note) bool {
		told := note.Kind == Narrower || strings.Contains(note.Text, "in any group")
		// In a note, %u may be the user or plain text.
		return told && note.Topic != "" && topic.Match(q.fill(note.Topic), q.fill(q.topic))
	})
}

func writeACL(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "acl")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// compareWithModel also fails unless most files keep their whole meaning, so that
// an import that allows nothing and says so would not pass.
func compareWithModel(t *testing.T, draw func(*rand.Rand) (text string, result *Result, model func(question) bool)) {
	t.Parallel()
	first, end := seeds.Chosen(t, "200")
	exact := uint64(0)
	for seed := first; seed < end; seed++ {
		text, result, model := draw(rand.New(rand.NewPCG(seed, 0)))
		checkValid(t, result)
		lost := false
		for _, user := range modelUsers {
			for _, client := range modelClients {
				for _, name := range modelTopics {
					for _, write := range []bool{false, true} {
						q := question{user, client, name, write}
						if write && strings.HasPrefix(name, "$SYS") { // both brokers refuse that, whatever the rules
							continue
						}
						got, want := result.allows(q), model(q)
						if got && !want || want && !got && !result.notesLossOf(q) {
							t.Fatalf("seed %d: %+v: the account says %v, and Mosquitto %v\n%s\n%s", seed, q, got, want, text, describe(result))
						}
						lost = lost || got != want
					}
				}
			}
		}
		if !lost {
			exact++
		}
	}
	t.Logf("%d of %d files keep their whole meaning", exact, end-first)
	if end-first >= 100 && exact*2 < end-first {
		t.Error("that is too few")
	}
}

type aclLine struct{ user, access, filter string }

func aclAllows(lines []aclLine, q question) bool {
	for _, owner := range []string{q.user, ""} {
		var matching []string
		for _, line := range lines {
			if line.user == "" {
				line.filter = q.fill(line.filter)
			}
			if line.user == owner && topic.Match(line.filter, q.topic) {
				matching = append(matching, line.access)
			}
		}
		switch {
		case slices.Contains(matching, "deny"):
			return false
		case slices.Contains(matching, "readwrite"), slices.Contains(matching, "write") && q.write, slices.Contains(matching, "read") && !q.write:
			return true
		}
	}
	return false
}

func TestACLFilesKeepTheirMeaningOrSaySo(t *testing.T) {
	path := writeACL(t, "")
	compareWithModel(t, func(random *rand.Rand) (string, *Result, func(question) bool) {
		var lines []aclLine
		text := "topic readwrite #\nuser a\nuser ann\n"
		for range 1 + random.IntN(8) {
			line := aclLine{pick(random, "a", "ann", ""), pick(random, "read", "write", "readwrite", "deny"), drawFilter(random)}
			if lines = append(lines, line); line.user == "" {
				text += fmt.Sprintf("pattern %s %s\n", line.access, line.filter)
			} else {
				text += fmt.Sprintf("user %s\ntopic %s %s\n", line.user, line.access, line.filter)
			}
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		result, err := Convert(Files{ACL: path})
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		return text, result, func(q question) bool { return aclAllows(lines, q) }
	})
}

func drawDynsec(random *rand.Rand) *dynsecFile {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	file := &dynsecFile{DefaultACLAccess: &dynsecDefaults{PublishClientSend: oneIn(4), PublishClientReceive: !oneIn(3), Subscribe: oneIn(4)}}
	is21 := !oneIn(3)
	if is21 {
		file.ChangeIndex = new(int64)
	}
	link := func(role, user string) dynsecLink {
		return dynsecLink{RoleName: role, Username: user, Priority: pick(random, nil, new(int32(0)), new(int32(5)))}
	}
	someRoles := func() (links []dynsecLink) {
		for _, index := range random.Perm(3)[:random.IntN(3)] {
			links = append(links, link(file.Roles[index].RoleName, ""))
		}
		return links
	}
	for _, name := range []string{"r2", "r1", "r3"} {
		role := dynsecRole{RoleName: name}
		if is21 && oneIn(8) {
			role.AllowWildcardSubs = new(false)
		}
		for range random.IntN(5) {
			acl := dynsecACL{
				ACLType: pick(random, "publishClientSend", "publishClientReceive", "subscribeLiteral", "subscribePattern", "subscribePattern"),
				Topic:   drawFilter(random), Priority: random.Int32N(3), Allow: !oneIn(4),
			}
			if strings.HasPrefix(acl.ACLType, "subscribe") && oneIn(10) {
				acl.Topic = "$share/g/" + acl.Topic
			}
			if !slices.ContainsFunc(role.ACLs, func(other dynsecACL) bool { return other.ACLType == acl.ACLType && other.Topic == acl.Topic }) {
				role.ACLs = append(role.ACLs, acl)
			}
		}
		file.Roles = append(file.Roles, role)
	}
	file.Groups = []dynsecGroup{{GroupName: "g2", Roles: someRoles()}, {GroupName: "g1", Roles: someRoles()}}
	for _, user := range modelUsers {
		file.Clients = append(file.Clients, dynsecClient{Username: user, Roles: someRoles()})
		for i := range file.Groups {
			if oneIn(2) {
				file.Groups[i].Clients = append(file.Groups[i].Clients, link("", user))
			}
		}
	}
	return file
}

// rolesInOrder gives a user's roles as the plugin asks them, each with its rules in order.
func (f *dynsecFile) rolesInOrder(user string) (roles []dynsecRole) {
	sorted := func(links []dynsecLink) []dynsecLink {
		return slices.SortedFunc(slices.Values(links), func(a, b dynsecLink) int {
			return cmp.Or(cmp.Compare(*cmp.Or(b.Priority, new(int32(-1))), *cmp.Or(a.Priority, new(int32(-1)))), cmp.Compare(a.RoleName, b.RoleName))
		})
	}
	links := sorted(f.Clients[slices.Index(modelUsers, user)].Roles)
	var groups []dynsecLink // with the group's name as RoleName
	for _, group := range f.Groups {
		for _, member := range group.Clients {
			if member.Username == user {
				groups = append(groups, dynsecLink{RoleName: group.GroupName, Priority: member.Priority})
			}
		}
	}
	for _, group := range sorted(groups) {
		links = append(links, sorted(f.Groups[slices.IndexFunc(f.Groups, func(g dynsecGroup) bool { return g.GroupName == group.RoleName })].Roles)...)
	}
	for _, link := range links {
		role := f.Roles[slices.IndexFunc(f.Roles, func(r dynsecRole) bool { return r.RoleName == link.RoleName })]
		role.ACLs = slices.SortedStableFunc(slices.Values(role.ACLs), func(a, b dynsecACL) int { return cmp.Compare(b.Priority, a.Priority) })
		roles = append(roles, role)
	}
	return roles
}

// filtersFor lists every filter that matches a topic.
func filtersFor(name string) []string {
	level, rest, more := strings.Cut(name, "/")
	filters := []string{"#"}
	if !more {
		return append(filters, level, "+", level+"/#", "+/#")
	}
	for _, tail := range filtersFor(rest) {
		filters = append(filters, level+"/"+tail, "+/"+tail)
	}
	return filters
}

func patternCovers(pattern, filter []string) bool {
	switch {
	case len(pattern) > 0 && pattern[0] == "#":
		return true
	case len(pattern) == 0 || len(filter) == 0:
		return len(pattern) == len(filter)
	}
	return filter[0] != "#" && (pattern[0] == "+" || pattern[0] == filter[0]) && patternCovers(pattern[1:], filter[1:])
}

// A pluginModel answers for one user.
type pluginModel struct {
	defaults dynsecDefaults
	is21     bool
	roles    []dynsecRole
	// subscribable remembers the answers about a client id and a filter.
	subscribable map[[2]string]bool
}

func (m pluginModel) fill(q question, filter string) string {
	if m.is21 {
		return q.fill(filter)
	}
	return filter
}

func (m pluginModel) publishes(q question, kind string, byDefault bool) bool {
	for _, role := range m.roles {
		for _, acl := range role.ACLs {
			if acl.ACLType == kind && topic.Match(m.fill(q, acl.Topic), q.topic) {
				return acl.Allow
			}
		}
	}
	return byDefault
}

// subscribes counts a shared subscription only where a rule names $share. One that
// slips past a denial by a default or a # is no meaning to keep.
func (m pluginModel) subscribes(q question, filter string) bool {
	shared := strings.HasPrefix(filter, "$share/")
	for _, role := range m.roles {
		if role.AllowWildcardSubs != nil && strings.ContainsAny(filter, "+#") {
			return false
		}
		for _, acl := range role.ACLs {
			if acl.ACLType == "subscribeLiteral" && acl.Topic == filter {
				return acl.Allow
			}
		}
		for _, acl := range role.ACLs {
			if acl.ACLType != "subscribePattern" || (m.is21 || shared && acl.Allow) && (acl.Topic[0] == '$') != (filter[0] == '$') {
				continue
			}
			if patternCovers(strings.Split(m.fill(q, acl.Topic), "/"), strings.Split(filter, "/")) {
				return acl.Allow
			}
		}
	}
	return m.defaults.Subscribe && !shared
}

func (m pluginModel) allows(q question) bool {
	if q.write {
		return m.publishes(q, "publishClientSend", m.defaults.PublishClientSend)
	}
	return m.publishes(q, "publishClientReceive", m.defaults.PublishClientReceive) && slices.ContainsFunc(filtersFor(q.topic), func(filter string) bool {
		key := [2]string{q.client, filter}
		if _, known := m.subscribable[key]; !known {
			m.subscribable[key] = m.subscribes(q, filter) || m.subscribes(q, "$share/g/"+filter)
		}
		return m.subscribable[key] && topic.Match(filter, q.topic)
	})
}

func TestDynamicSecurityKeepsItsMeaningOrSaysSo(t *testing.T) {
	compareWithModel(t, func(random *rand.Rand) (string, *Result, func(question) bool) {
		file := drawDynsec(random)
		text, _ := json.Marshal(file)
		result, err := convertDynsecText(string(text))
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		models := map[string]pluginModel{}
		for _, user := range modelUsers {
			models[user] = pluginModel{*file.DefaultACLAccess, file.ChangeIndex != nil, file.rolesInOrder(user), map[[2]string]bool{}}
		}
		return string(text), result, func(q question) bool { return models[q.user].allows(q) }
	})
}
