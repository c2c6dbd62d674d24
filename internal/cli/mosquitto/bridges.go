package mosquitto

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A connection is the lines of one of Mosquitto's bridges.
type connection struct {
	start   option
	options section
	topics  []option
}

// A PasswordFile keeps a bridge's password out of the settings, which others may read.
type PasswordFile struct {
	// Name is the file's, in the folder of the settings.
	Name string
	// Place is the FILE:LINE that has the Password.
	Place, Password string
}

// takeBridgeLine puts o with the last connection of its file, which is kept in current.
func (t *translation) takeBridgeLine(o option, current map[int]*connection) error {
	c := current[o.stretch]
	switch {
	case o.name == "connection":
		if at := slices.IndexFunc(t.connections, func(c *connection) bool { return c.start.word() == o.word() }); at >= 0 {
			return o.errorf("%s has the same name", t.connections[at].start.place())
		}
		current[o.stretch] = &connection{start: o, options: section{}}
		t.connections = append(t.connections, current[o.stretch])
		return nil
	case c == nil:
		return o.errorf("it is a bridge's option, and no connection line is above it in its file")
	case o.name == "topic":
		c.topics = append(c.topics, o)
		return nil
	}
	if earlier := c.options[cmp.Or(synonyms[o.name], o.name)]; earlier.given() && (ruleOf(o.name).form == someText || earlier == c.options["address"]) {
		return o.errorf("%s has given it already for this connection, which Mosquitto refuses too", earlier.place())
	}
	return t.put(o, c.options)
}

// carryBridges fails on what Mosquitto would not start with either.
func (t *translation) carryBridges(host string) error {
	for _, c := range t.connections {
		b := definition.Bridge{ID: t.idOf(c)}
		t.carryClientIDs(c, &b, host)
		secure, obstacle := t.carryBridgeTLS(c, &b)
		if err := cmp.Or(c.carryAddresses(&b, secure), t.carryTopics(c, &b), t.carryLogin(c, &b), t.carryBridgeSession(c, &b), t.carryReconnects(c, &b)); err != nil {
			return err
		}
		t.carryMessageOptions(c, &b)

		obstacle = cmp.Or(c.obstacle(), obstacle)
		if err := b.CheckBeside(t.bridges); obstacle == "" && err != nil {
			obstacle = "HeirMQ refuses its definition: " + err.Error()
		}
		renamingFirst(b.Topics)
		if obstacle != "" {
			t.note(Unbridged, c.start, fmt.Sprintf("%.80q is left out: %s", b.ID, obstacle))
			t.bridgesLeftOut = append(t.bridgesLeftOut, b)
			continue
		}
		if o := c.options["remote_password"]; o.given() {
			t.PasswordFiles = append(t.PasswordFiles, PasswordFile{Name: b.PasswordFile, Place: o.place(), Password: o.value})
		}
		t.bridges = append(t.bridges, b)
	}
	if len(t.bridges) > 0 {
		t.note(Changed, option{name: "bridges"}, "Mosquitto has max_inflight_messages under way on a bridge, which is 20 unless it is set; "+
			"HeirMQ has up to 16,384, or 20 at QoS 2 over MQTT 3, unless the bridge has a max-in-flight of its own")
	}
	return nil
}

// obstacle names an option whose protection HeirMQ cannot give the bridge, or is empty.
func (c *connection) obstacle() string {
	for _, name := range slices.Sorted(maps.Keys(c.options)) {
		if o, rule := c.options[name], ruleOf(name); rule.effect == Unbridged && rule.loses(o) {
			return "it relies on " + name + " (" + o.place() + ")"
		}
	}
	return ""
}

var unusualInName = regexp.MustCompile(`[^\w.-]+`)

// plainName makes a name of text that suits an id and a file, and is not taken.
func plainName(text string, taken func(string) bool) string {
	const mostBytes = 64
	stem := unusualInName.ReplaceAllString(text, "-")
	stem = stem[:min(len(stem), mostBytes)]
	name := stem
	for number := 2; taken(name); number++ {
		name = stem + "-" + strconv.Itoa(number)
	}
	return name
}

// idOf keeps the connection's name if it can.
func (t *translation) idOf(c *connection) string {
	name, rest := cutWord(c.start.value)
	if rest != "" && rest[0] != '#' {
		t.noteReading(c.start, name)
	}
	if definition.CheckID(name) == nil {
		return name
	}
	id := plainName(name, func(id string) bool {
		return slices.ContainsFunc(t.connections, func(other *connection) bool { return other.start.word() == id }) ||
			slices.ContainsFunc(t.bridges, func(other definition.Bridge) bool { return other.ID == id })
	})
	t.note(Changed, c.start, "its name cannot be a bridge's id, so that is "+id+"; the other side sees no difference")
	return id
}

// carryClientIDs writes out Mosquitto's defaults too, since the sessions on both sides are found by them.
func (t *translation) carryClientIDs(c *connection, b *definition.Bridge, host string) {
	remote, local := c.options["remote_clientid"], c.options["local_clientid"]
	b.ClientID = cmp.Or(remote.value, host+"."+c.start.word())
	b.TakeOverSession = cmp.Or(local.value, "local."+b.ClientID)
	if !remote.given() {
		t.note(Changed, c.start, fmt.Sprintf("with no remote_clientid, its ids start from the name of this machine, %s; "+
			"if Mosquitto ran under another, as in a container, put that in client-id and take-over-session", host))
	}
}

func (t *translation) carryLogin(c *connection, b *definition.Bridge) error {
	for _, name := range []string{"remote_clientid", "local_clientid", "remote_username", "remote_password", "notification_topic"} {
		switch o := c.options[name]; {
		case len(o.value) > math.MaxUint16 || packet.HasControl(o.value) || strings.ContainsRune(o.value, 0):
			return o.errorf("it is too long, or holds a control character such as a tab")
		case strings.Contains(o.value, " #") || quoted(o.value):
			t.note(Changed, o, "the whole rest of the line is its value, with any quotes and what looks like a comment, as in Mosquitto")
		}
	}
	b.User = c.options["remote_username"].value
	if c.options["remote_password"].given() {
		nameOf := func(stem string) string { return "heirmq-bridge-" + stem + ".password" }
		b.PasswordFile = nameOf(plainName(b.ID, func(stem string) bool {
			// Some file systems ignore case.
			return slices.ContainsFunc(t.PasswordFiles, func(other PasswordFile) bool { return strings.EqualFold(other.Name, nameOf(stem)) })
		}))
	}
	return nil
}

func quoted(text string) bool { return len(text) > 2 && text[0] == '"' && text[len(text)-1] == '"' }

func seconds(count int64) limits.Duration { return limits.Duration(time.Duration(count) * time.Second) }

// carryBridgeSession sets what the bridge asks for when it connects.
func (t *translation) carryBridgeSession(c *connection, b *definition.Bridge) error {
	version := c.options["bridge_protocol_version"]
	protocols := map[string]definition.Protocol{"": definition.MQTT311, "mqttv311": definition.MQTT311, "mqttv31": definition.MQTT31, "mqttv50": definition.MQTT5}
	if b.Protocol = protocols[version.word()]; b.Protocol == "" {
		return version.errorf("%.80q is not mqttv31, mqttv311 or mqttv50", version.word())
	}
	b.PlainClient = c.options["try_private"].isOff()

	const usualKeepAlive, leastKeepAlive = 60, 5
	b.KeepAlive = seconds(usualKeepAlive)
	if o := c.options["keepalive_interval"]; o.number() > math.MaxUint16 {
		return o.errorf("it is at most %d", math.MaxUint16)
	} else if o.given() {
		b.KeepAlive = seconds(max(o.number(), leastKeepAlive))
	}

	b.CleanStart = c.options["cleansession"].isOn()
	if o := cmp.Or(c.options["local_cleansession"], c.options["cleansession"]); o.isOn() {
		t.note(Changed, o, "Mosquitto keeps nothing to send while the link is down; HeirMQ queues what goes out at QoS 1 or 2")
	}
	switch expiry := c.options["bridge_session_expiry_interval"]; {
	case b.Protocol != definition.MQTT5 && expiry.given():
		t.note(Omitted, expiry, "it does nothing before MQTT 5, in Mosquitto too")
	case b.Protocol != definition.MQTT5 || b.CleanStart:
	case !expiry.given():
		t.note(Changed, version, "in MQTT 5 Mosquitto lets the other side forget the session with each connection, whatever cleansession says; "+
			"HeirMQ has it kept, with its messages, unless you set clean-start or session-expiry")
	case expiry.number() <= 0:
		b.CleanStart = true
	case expiry.number() < math.MaxUint32:
		b.SessionExpiry = seconds(expiry.number())
	}
	return nil
}

func (t *translation) carryReconnects(c *connection, b *definition.Bridge) error {
	switch o := c.options["start_type"]; o.word() {
	case "", "automatic":
	case "lazy":
		t.note(Changed, o, "the bridge stays connected whether or not messages wait, and does not queue QoS 0; on a metered link, raise keep-alive")
	case "once":
		t.note(Changed, o, "the bridge connects again whenever its link is lost")
	default:
		return o.errorf("%.80q is not automatic, lazy or once", o.word())
	}

	o, times := c.options["restart_timeout"], []int64{5, 30}
	if o.given() {
		times = nil
		for _, word := range wordsOf(o.value) {
			times = append(times, option{value: word}.number())
		}
	}
	if len(times) == 0 || len(times) > 1 && times[1] < times[0] {
		return o.errorf("give the seconds to wait, or the first and the longest wait, such as 5 30")
	}
	const day = 24 * 3600
	first, longest := min(max(times[0], 1), day), min(max(times[min(1, len(times)-1)], 1), day)
	b.MinBackoff, b.MaxBackoff = seconds(first), seconds(longest)
	if len(times) > 2 {
		t.note(Changed, o, "when the wait starts again from the first cannot be set")
	}
	if words := wordsOf(o.value); slices.ContainsFunc(words, func(word string) bool { return !option{value: word}.plainNumber() }) {
		t.noteReading(o, fmt.Sprintf("from %d to %d seconds", first, longest))
	}
	return nil
}

// wordsOf parts a value at its spaces, up to a comment.
func wordsOf(value string) []string {
	words := strings.FieldsFunc(value, func(r rune) bool { return r == ' ' })
	if at := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); at >= 0 {
		return words[:at]
	}
	return words
}

// carryMessageOptions sets what the bridge sends, apart from its topics.
func (t *translation) carryMessageOptions(c *connection, b *definition.Bridge) {
	b.ClearRetain = c.options["bridge_outgoing_retain"].isOff()
	if o := c.options["bridge_max_packet_size"]; o.number() > 0 {
		b.MaxPacketSize = limits.Size(t.within(o, o.number(), 64, int64(256*limits.MiB)))
		t.note(Changed, o, "Mosquitto drops a larger message; HeirMQ keeps one at QoS 1 or 2 as a dead letter")
	}
	switch {
	case c.options["notifications"].isOff():
		b.Notifications = definition.NotifyOff
		return
	case c.options["notifications_local_only"].isOn():
		b.Notifications = definition.NotifyLocal
	}
	b.NotificationTopic = c.options["notification_topic"].value
}
