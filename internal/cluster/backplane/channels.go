package backplane

import (
	"context"
	"fmt"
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
// the key also keeps all batches on one server, and so in order. A script is not undone
// when it fails, so this one checks its rights before it does anything.
var publishScript = valkey.NewLuaScript(`#!lua flags=allow-oom
if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[1]) then return 0 end
for i = 2, #ARGV, 2 do
  if not redis.acl_check_cmd('PUBLISH', ARGV[i], '') then
    return redis.error_reply('NOPERM the Redis user may not publish on the channel ' .. ARGV[i])
  end
end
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

// UseChannels says how the names of the channels start on which the client will publish
// and listen. They may overlap. A user that lacks the right to one is then refused. Call it
// before the client is used.
func (c *Client) UseChannels(prefixes []string) { c.channels = prefixes }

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
	// Ready is called, on any goroutine, once Redis has confirmed the subscription.
	Ready   func()
	Marker  func(marker string)
	Message func(Message)
}

// Listen subscribes to what UseChannels has named, on a connection of its own, until that
// fails or ctx ends.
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
	wanted := listenedPatterns(c.channels)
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
	switch {
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case err == nil:
		return fmt.Errorf("%w: it has ended the subscription", ErrAway)
	}
	return c.location.explain(err, isAnswer(err))
}

// listenedPatterns adds the markers' channel to the wanted ones. An ACL allows a pattern
// only if it has the very same, so that one is the whole namespace, whatever the cluster's
// name and format.
func listenedPatterns(prefixes []string) []string {
	return patterns(append([]string{namespace}, prefixes...))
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
