package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

type naiveTags map[string][]string

// naiveMatch is the rule as the manual gives it. Empty keys ask for nothing.
func naiveMatch(keys string, subscriber, publisher naiveTags) bool {
	names := strings.Split(keys, ",")
	if keys == "*" {
		names = slices.Collect(maps.Keys(subscriber))
	}
	for _, name := range names {
		accepted := keys == ""
		for _, wanted := range subscriber[name] {
			for _, offered := range publisher[name] {
				var low, high int
				number, notNumber := strconv.Atoi(offered)
				if _, notRange := fmt.Sscanf(wanted, "%d..%d", &low, &high); notRange == nil {
					accepted = accepted || notNumber == nil && low <= number && number <= high
				} else {
					accepted = accepted || wanted == "*" || wanted == offered
				}
			}
		}
		if !accepted {
			return false
		}
	}
	return len(names) > 0
}

type naiveFilter struct {
	pattern, keys string
	shared        bool
}

// A naiveClient both publishes and subscribes.
type naiveClient struct {
	*mqtttest.Client
	filters               map[string]naiveFilter
	ownKeys, operatorKeys string
}

func (c *naiveClient) keysOf(f naiveFilter) string {
	switch {
	case f.keys != "" || f.shared:
		return f.keys
	case c.operatorKeys != "":
		return c.operatorKeys
	}
	return c.ownKeys
}

// A tagModel makes the same random changes to a broker and to plain maps.
type tagModel struct {
	*stage
	dice     *rand.Rand
	clients  []*naiveClient
	table    map[string]naiveTags
	retained map[string]string // topic to publisher
	misses   int
	// matched and withheld count what tags decided, to show that a run tried both.
	matched, withheld int
}

func TestTagRoutingAgreesWithANaiveMatcher(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := &tagModel{
				stage: newStage(t, mqtttest.V5, mqtttest.InMemory), dice: rand.New(rand.NewPCG(seed, 0)),
				table: map[string]naiveTags{}, retained: map[string]string{},
			}
			for i := range 10 {
				m.clients = append(m.clients, new(naiveClient))
				m.connect(m.clients[i], fmt.Sprint("c", i))
			}
			for range 400 {
				m.step()
			}
			if got := m.tagMisses(); got != m.misses || m.matched < 20 || m.withheld < 20 {
				t.Errorf("%d misses, want %d; tags let %d through and withheld %d", got, m.misses, m.matched, m.withheld)
			}
		})
	}
}

func (m *tagModel) oneOf(words string) string {
	choices := strings.Fields(words)
	return choices[m.dice.IntN(len(choices))]
}

func (m *tagModel) drawKeys() string { return m.oneOf("a a b c a,b c,a *") }

func (m *tagModel) drawClient() *naiveClient { return m.clients[m.dice.IntN(len(m.clients))] }

func (m *tagModel) step() {
	switch c, roll := m.drawClient(), m.dice.IntN(100); {
	case roll < 15:
		m.edit()
	case roll < 45:
		m.subscribe(c)
	case roll < 50 && len(c.filters) > 0:
		filter := slices.Sorted(maps.Keys(c.filters))[m.dice.IntN(len(c.filters))]
		c.Unsubscribe(filter)
		delete(c.filters, filter)
	case roll < 54 && c.ownKeys != "":
		c.Unsubscribe("$heir/tags/" + c.ownKeys)
		c.ownKeys = ""
	case roll < 56:
		c.ownKeys = m.drawKeys()
		c.Subscribe(0, "$heir/tags/"+c.ownKeys)
	case roll < 59 && c.operatorKeys != "":
		c.operatorKeys = ""
		callAPI(m.t, &m.Endpoints, http.MethodDelete, "clients/"+c.ID+"/tag-keys", "")
	case roll < 60:
		c.operatorKeys = m.drawKeys()
		callAPI(m.t, &m.Endpoints, http.MethodPut, "clients/"+c.ID+"/tag-keys", `["`+strings.ReplaceAll(c.operatorKeys, ",", `","`)+`"]`)
	case roll < 62:
		m.connect(c, c.ID)
	default:
		m.publish(c)
	}
}

func (m *tagModel) connect(c *naiveClient, id string) {
	c.Client = m.Connect([]mqtttest.Version{mqtttest.V311, mqtttest.V5}[m.dice.IntN(2)], id)
	c.filters, c.ownKeys = map[string]naiveFilter{}, ""
}

func (m *tagModel) edit() {
	batch := map[string]naiveTags{}
	for range 1 + m.dice.IntN(4) {
		var tags naiveTags
		if m.dice.IntN(8) > 0 {
			tags = naiveTags{}
			for range 1 + m.dice.IntN(6) {
				key := m.oneOf("a a b c")
				tags[key] = append(tags[key], m.oneOf("x y X * -1 0 7 07 8 15 16 0..7 7..16 -3..0 8..8"))
			}
		}
		batch[m.drawClient().ID] = tags
	}
	body, err := json.Marshal(batch)
	mqtttest.Check(m.t, err)
	m.editTags(string(body))
	maps.Copy(m.table, batch)
}

func (m *tagModel) subscribe(c *naiveClient) {
	f := naiveFilter{pattern: m.oneOf("# t/# t/+ t/1 +/2")}
	filter := f.pattern
	switch way := m.dice.IntN(6); {
	case way == 0:
		c.Subscribe(1, filter)
	case way == 1 && c.Version == mqtttest.V5:
		f.keys = m.drawKeys()
		subscribeWithKeys(c.Client, f.keys, filter)
	case way <= 3:
		f.keys = m.drawKeys()
		filter = "$tag/" + f.keys + "/" + f.pattern
		c.Subscribe(1, filter)
	default: // few enough that groups have several members
		f = naiveFilter{pattern: "t/#", keys: m.oneOf("a *"), shared: true}
		filter = "$share/g/$tag/" + f.keys + "/" + f.pattern
		c.Subscribe(1, filter)
	}
	c.filters[filter] = f

	var want []string
	for name, publisher := range m.retained {
		if !f.shared && topic.Match(f.pattern, name) && naiveMatch(c.keysOf(f), m.table[c.ID], m.table[publisher]) {
			want = append(want, name)
		}
	}
	slices.Sort(want)
	if got := m.collect(c); !slices.Equal(got, want) {
		m.t.Fatalf("%s on %s got the retained %q; want %q of %v, with the table %v", c.ID, filter, got, want, m.retained, m.table)
	}
}

// collect returns the topics of the client's messages, sorted.
func (m *tagModel) collect(c *naiveClient) (topics []string) {
	for _, message := range arrivedMessages(m.t, c.Client) {
		c.Ack(message)
		topics = append(topics, message.Topic)
	}
	slices.Sort(topics)
	return topics
}

// predict returns who gets a copy of their own, and each group's matching members.
func (m *tagModel) predict(publisher, name string) (own map[string]bool, pools map[string][]string) {
	own, pools = map[string]bool{}, map[string][]string{}
	matchedBefore, withheldBefore := m.matched, m.withheld
	for _, c := range m.clients {
		for filter, f := range c.filters {
			if !topic.Match(f.pattern, name) {
				continue
			}
			if !naiveMatch(c.keysOf(f), m.table[c.ID], m.table[publisher]) {
				m.withheld++
				continue
			}
			if c.keysOf(f) != "" {
				m.matched++
			}
			if f.shared {
				pools[filter] = append(pools[filter], c.ID)
			} else {
				own[c.ID] = true
			}
		}
	}
	if m.withheld > withheldBefore && m.matched == matchedBefore {
		m.misses++
	}
	return own, pools
}

// publish lets explain say which member of each pool is next, and holds both
// it and the deliveries to the prediction.
func (m *tagModel) publish(publisher *naiveClient) {
	name := m.oneOf("t/1 t/2 u/2 t/1/x")
	own, pools := m.predict(publisher.ID, name)
	copies, explained := map[string]int{}, map[string]bool{}
	question := fmt.Sprintf(`{"from":%q,"topic":%q}`, publisher.ID, name)
	for _, d := range askAPI[api.Explanation](m.stage, http.MethodPost, "explain", question).Subscribers {
		switch {
		case !d.Delivered:
		case !strings.HasPrefix(d.Filter, "$share/"):
			explained[d.Client] = true
		case slices.Contains(pools[d.Filter], d.Client):
			copies[d.Client]++
			delete(pools, d.Filter)
		default:
			m.t.Fatalf("%s: explain gives %+v; the pools are %v, with the table %v", question, d, pools, m.table)
		}
	}
	if len(pools) > 0 || !maps.Equal(explained, own) {
		m.t.Fatalf("%s: explain gives %v and misses the pools %v; want %v, with the table %v", question, explained, pools, own, m.table)
	}

	if qos := byte(m.dice.IntN(2)); m.dice.IntN(4) == 0 {
		publisher.Retain(name, "x", qos)
		m.retained[name] = publisher.ID
	} else {
		publisher.Publish(name, "x", qos)
	}
	m.Settle()
	for _, c := range m.clients {
		if own[c.ID] {
			copies[c.ID]++
		}
		if got := m.collect(c); !slices.Equal(got, slices.Repeat([]string{name}, copies[c.ID])) {
			m.t.Fatalf("%s: %s got %q; want %d copies, with %+v and the table %v", question, c.ID, got, copies[c.ID], *c, m.table)
		}
	}
}
