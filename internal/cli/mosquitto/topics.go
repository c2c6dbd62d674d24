package mosquitto

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// emptyPart stands for no pattern or no prefix.
const emptyPart = `""`

func (t *translation) carryTopics(c *connection, b *definition.Bridge) error {
	if len(c.topics) == 0 {
		return c.start.errorf("it has no topic")
	}
	for _, o := range c.topics {
		read, err := t.readTopic(o)
		if err != nil {
			return err
		}
		read = t.settleShared(o, read)
		t.noteReserved(o, read)
		b.Topics = append(b.Topics, read)
	}
	return nil
}

// readTopic reads PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]].
func (t *translation) readTopic(o option) (read definition.Topic, _ error) {
	pattern, rest, _ := strings.Cut(o.value, " ")
	if pattern[0] == '"' && !strings.HasPrefix(pattern, emptyPart) && !quoted(pattern) { // it holds spaces, as 2.1 allows
		var closed bool
		if pattern, rest, closed = strings.Cut(o.value[1:], `"`); !closed {
			return read, o.errorf("the pattern has no closing quote")
		}
	}
	parts := [5]string{pattern, "out", "0"}
	copy(parts[1:], wordsOf(rest))
	for i, part := range parts {
		switch {
		case !utf8.ValidString(part):
			return read, o.errorf("this is not UTF-8 text; save the file as UTF-8")
		case part == emptyPart:
			parts[i] = ""
		case quoted(part):
			t.note(Changed, o, fmt.Sprintf("the quotes of %.80s are a part of the topic, as in Mosquitto 2.0", part))
		}
	}

	qos := option{value: parts[2]}.number()
	read = definition.Topic{
		Filter: parts[0], Direction: definition.Direction(strings.ToLower(parts[1])), QoS: new(int(qos)), LocalPrefix: parts[3], RemotePrefix: parts[4],
	}
	switch {
	case !slices.Contains([]definition.Direction{definition.Out, definition.In, definition.Both}, read.Direction):
		return read, o.errorf("%.80q is not out, in or both; a pattern with spaces goes in double quotes", parts[1])
	case qos < 0 || qos > 2:
		return read, o.errorf("%.80q is not a QoS of 0, 1 or 2", parts[2])
	case parts[2] != strconv.FormatInt(qos, 10):
		t.note(Changed, o, fmt.Sprintf("%.80q is taken as QoS %d, as Mosquitto takes it", parts[2], qos))
	}
	return read, nil
}

// settleShared is for a topic that subscribes to a group, whether its pattern or its prefix names
// that. Mosquitto matches messages with the whole filter, $share and all, and so renames none.
func (t *translation) settleShared(o option, read definition.Topic) definition.Topic {
	from, to := read.LocalPrefix, read.RemotePrefix
	if read.Direction == definition.In {
		from, to = to, from
	}
	if whole := from + read.Filter; strings.HasPrefix(whole, topic.SharePrefix) && read.Direction != definition.Both {
		if read.Filter, read.LocalPrefix, read.RemotePrefix = whole, "", ""; to != "" {
			t.note(Changed, o, "Mosquitto gives no prefix to the messages of a shared subscription, so the new file has none")
		}
	}
	return read
}

// noteReserved tells of names that are ordinary ones for Mosquitto's bridge, but not for HeirMQ's.
func (t *translation) noteReserved(o option, read definition.Topic) {
	switch _, local := read.Under(read.LocalPrefix); {
	case read.Succession() || strings.HasPrefix(read.Filter, tag.Prefix):
		t.note(Changed, o, "a filter under $heir/ or $tag/ has a meaning in HeirMQ, for successors and tags")
	case read.Receives() && strings.HasPrefix(local, sys.Prefix):
		t.note(Changed, o, "of what comes in under $SYS/, only the states of bridges are taken; give the rest a local-prefix")
	}
}

// renamingFirst keeps the names of messages that match several topics. Mosquitto takes the
// first topic that has a prefix, and HeirMQ the first of all.
func renamingFirst(topics []definition.Topic) {
	rank := func(t definition.Topic) int { return -min(len(t.LocalPrefix+t.RemotePrefix), 1) }
	slices.SortStableFunc(topics, func(a, b definition.Topic) int { return cmp.Compare(rank(a), rank(b)) })
}
