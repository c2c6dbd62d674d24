package backplane

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/valkey-io/valkey-go"
)

// A Message is one PUBLISH.
type Message struct{ Channel, Payload string }

// ARGV has the batch's number, and then channels and payloads. KEYS[1] holds the last
// number, so that a batch whose reply was lost is not published twice. In a Redis Cluster
// the key also keeps all batches on one server, and so in order.
var publishScript = valkey.NewLuaScript(`#!lua flags=allow-oom
if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[1]) then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', 60)
for i = 2, #ARGV, 2 do redis.call('PUBLISH', ARGV[i], ARGV[i + 1]) end
return 1`)

// markerChannel is not a valid topic, so no MQTT client can read or write it.
func (c *Client) markerChannel() string { return c.prefix + "#echo" }

// Reserved reports whether Redis itself uses a channel. Sentinels act on what they read on
// theirs, so an MQTT client must never publish there.
func Reserved(channel string) bool {
	return strings.HasPrefix(channel, "__sentinel__:") || strings.HasPrefix(channel, "__redis__:")
}

// Publish sends a marker to the cluster's listeners, and then the messages. A
// sender numbers its batches from 1.
func (c *Client) Publish(ctx context.Context, sender Run, batch uint64, marker string, messages []Message) error {
	args := append(make([]string, 0, 3+2*len(messages)), strconv.FormatUint(batch, 10), c.markerChannel(), marker)
	for _, message := range messages {
		args = append(args, message.Channel, message.Payload)
	}
	_, err := c.run(ctx, publishScript, []string{c.key("mirror", sender)}, args)
	return err
}

// A Listener gets what is published. Its functions must not block: Redis cuts
// off a slow reader.
type Listener struct {
	// Prefixes are how the names of the wanted channels start. They may overlap.
	Prefixes []string
	// Ready is called, on any goroutine, once Redis has confirmed the subscription.
	Ready   func()
	Marker  func(marker string)
	Message func(Message)
}

// Listen subscribes on a connection of its own, until that fails or ctx ends.
func (c *Client) Listen(ctx context.Context, listener Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer s.close(nil)

	markers := c.markerChannel()
	wanted := patterns(append([]string{markers}, listener.Prefixes...))
	ready := sync.OnceFunc(listener.Ready)
	ctx = valkey.WithOnSubscriptionHook(ctx, func(valkey.PubSubSubscription) { ready() })
	c.commands.Add(1)
	err = s.client.Receive(ctx, s.client.B().Psubscribe().Pattern(wanted...).Build(), func(m valkey.PubSubMessage) {
		if m.Channel == markers {
			listener.Marker(m.Message)
		} else if !Reserved(m.Channel) {
			listener.Message(Message{Channel: m.Channel, Payload: m.Message})
		}
	})
	if err == nil {
		return ErrAway
	}
	_, answered := valkey.IsValkeyErr(err)
	return c.location.explain(err, answered)
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// patterns returns globs of which no two match the same channel, for Redis sends
// a message once for each.
func patterns(prefixes []string) []string {
	var globs []string
	var last string
	for i, prefix := range slices.Sorted(slices.Values(prefixes)) {
		if i == 0 || !strings.HasPrefix(prefix, last) {
			globs, last = append(globs, globEscaper.Replace(prefix)+"*"), prefix
		}
	}
	return globs
}
