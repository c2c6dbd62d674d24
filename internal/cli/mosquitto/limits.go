package mosquitto

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/heirmq/heirmq/internal/config"
)

// within returns n, or the nearest value that HeirMQ takes, with a note.
func (t *translation) within(o option, n, least, most int64) int64 {
	switch {
	case n < least:
		t.note(Looser, o, fmt.Sprintf("raised to %d, the least that HeirMQ takes", least))
	case n > most:
		t.note(Changed, o, fmt.Sprintf("lowered to %d, the most that HeirMQ takes", most))
	}
	return min(max(n, least), most)
}

func (t *translation) carryListenerLimits(kept []listener) {
	var limits, aliases []option
	var total int64
	for _, l := range kept {
		if o := l.options["max_connections"]; o.number() > 0 {
			limits, total = append(limits, o), total+min(o.number(), math.MaxInt32)
		}
		if o := l.options["max_topic_alias"]; o.given() {
			aliases = append(aliases, o)
		}
	}
	if len(limits) < len(kept) {
		total = 0
	}
	if global := t.broker["global_max_connections"].number(); global > 0 {
		total = min(cmp.Or(total, global), global)
	}
	if total > 0 {
		t.setNumber("max-connections", min(total, math.MaxInt32))
	}
	if len(kept) > 1 {
		for _, o := range limits {
			t.note(Looser, o, "no listener has a limit of its own; max-connections counts them all together")
		}
	}
	if o := t.broker["global_max_clients"]; o.number() > 0 {
		t.setNumber("max-sessions", t.within(o, o.number(), 1, math.MaxInt32))
	}

	if len(aliases) > 0 {
		least := slices.MinFunc(aliases, func(a, b option) int { return cmp.Compare(a.number(), b.number()) })
		t.setNumber("max-topic-aliases", t.within(least, least.number(), 0, math.MaxUint16))
		if len(kept) > 1 {
			t.note(Changed, least, "the lowest one applies to every listener")
		}
		if least.number() > 0 {
			t.note(Changed, least, "HeirMQ uses as many aliases itself, if a client offers them")
		}
	}
}

// carrySizes leaves HeirMQ's defaults where Mosquitto has no limit.
func (t *translation) carrySizes() {
	const headerRoom, largestPacket = 1024, int64(256 * config.MiB)
	defaults := config.Default().Limits

	packet, payload := t.broker["max_packet_size"], t.broker["message_size_limit"]
	size := max(packet.number(), 0)
	if payload.number() > 0 {
		padded := min(payload.number(), largestPacket) + headerRoom
		size = min(cmp.Or(size, padded), padded)
		if size > payload.number() {
			t.note(Looser, payload, "HeirMQ limits whole packets, and disconnects who sends a larger one; "+
				"max-packet-size allows up to 1 KiB more, for the topic and properties")
		}
	}
	if size > 0 {
		t.setNumber("max-packet-size", t.within(cmp.Or(packet, payload), size, 64, largestPacket))
	} else {
		t.note(Changed, cmp.Or(packet, payload, option{name: "max_packet_size"}),
			"Mosquitto 2.0 has no limit, and 2.1 one of 2 MB; max-packet-size is "+defaults.MaxPacketSize.String())
	}
	if size == packet.number() && 64 <= size && size <= largestPacket {
		t.note(Changed, packet, "the 1 to 4 bytes that give a packet's length count too")
	}

	const ours = "HeirMQ queues as much as the disk holds, unless max-queue-size is set"
	if count := t.broker["max_queued_messages"]; !count.given() {
		t.note(Changed, option{name: "max_queued_messages"}, "Mosquitto queues 1,000 messages a client, then drops the newest; "+ours)
	} else if count.number() == 0 {
		t.note(Changed, count, "Mosquitto has no limit on their number; "+ours)
	}

	if o := t.broker["max_inflight_messages"]; o.given() {
		count := t.within(o, cmp.Or(max(o.number(), 0), math.MaxUint16), 1, math.MaxUint16)
		t.setNumber("max-in-flight", count)
		t.setNumber("receive-maximum", count)
		if o.number() > 0 {
			t.note(Changed, o, "it also holds for an MQTT 5 client that asks for more, and not for what an MQTT 3 client sends")
		}
	}
}

func (t *translation) carryTimes() error {
	const hour, day = 3600, 24 * 3600
	if o := t.broker["max_keepalive"]; o.number() > 0 {
		t.setSeconds("max-keep-alive", t.within(o, o.number(), 1, math.MaxUint16))
		t.note(Changed, o, "it binds MQTT 5 clients only; an MQTT 3 client with a longer keep-alive is let in")
	}
	if o := t.broker["sys_interval"]; o.given() {
		t.setSeconds("sys-interval", t.within(o, o.number(), 0, 365*day))
	}
	o := t.broker["persistent_client_expiration"]
	if !o.given() {
		return nil
	}
	text := o.word()
	unit := map[byte]int64{'s': 1, 'h': hour, 'd': day, 'w': 7 * day, 'm': 30 * day, 'y': 365 * day}[text[len(text)-1]]
	count := min(o.number(), math.MaxUint32)
	if unit == 0 || count < 0 {
		return o.errorf("%.80q is not a time such as 14d; the units are h, d, w, m for months, and y", text)
	}
	if reading := strconv.FormatInt(count, 10) + text[len(text)-1:]; reading != text {
		t.noteReading(o, reading)
	}
	t.setSeconds("max-session-expiry", t.within(o, count*unit, 0, math.MaxUint32))
	return nil
}

// DataFolder is the setting data. It is relative, so the folder lies beside the
// new file wherever the broker is started. Mosquitto's own has another owner.
const DataFolder = "heirmq-data"

// carryPersistence never turns durability off. Most files have no persistence
// line only because Mosquitto starts without one.
func (t *translation) carryPersistence() {
	t.setText("data", DataFolder)
	if o := t.broker["persistence"]; o.isOn() {
		saved := filepath.Join(t.broker["persistence_location"].value, cmp.Or(t.broker["persistence_file"].value, "mosquitto.db"))
		t.note(Changed, o, "HeirMQ starts empty, unless you stop Mosquitto and make the data folder from its own: "+
			"heirmq restore --from-mosquitto "+shellWord(saved)+" --data DIR")
	} else {
		t.note(Changed, cmp.Or(o, option{name: "persistence"}), "it is off, but HeirMQ keeps sessions and retained messages "+
			"on disk, in the folder that data names, so they survive a restart")
	}
}

// carryLogTypes chooses the level that leaves out none of the types.
func (t *translation) carryLogTypes() {
	if len(t.logTypes) == 0 {
		return
	}
	levels, lowest := []string{"debug", "info", "warn", "error"}, 3
	for _, o := range t.logTypes {
		level, found := map[string]int{"all": 0, "debug": 0, "information": 1, "notice": 1, "warning": 2, "error": 3}[o.word()]
		if found {
			lowest = min(lowest, level)
		} else {
			t.note(Omitted, o, "log-level is debug, info, warn or error; heirmq trace follows one client")
		}
	}
	t.setText("log-level", levels[lowest])
}
