// Package watch samples the messages on a filter for an operator. It subscribes
// at QoS 0 and keeps only each topic's latest message, so that nothing queues
// for a reader that is slow.
package watch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

const (
	clientPrefix = "heirmq-watch-"
	interval     = 250 * time.Millisecond
)

var errEnded = errors.New("the broker has ended the watch")

// Run reports samples until the context ends or each fails. The first is empty,
// and says that the filter is in force. Dial opens a connection with every right.
func Run(ctx context.Context, dial func() (net.Conn, error), filter string, each func(api.Sample) error) error {
	if err := check(filter); err != nil {
		return &api.Error{Kind: api.ErrInvalid, Cause: err.Error()}
	}
	conn, err := dial()
	if err != nil {
		return err
	}
	var seen sampler
	var cause error
	accepted, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		cause = follow(conn, filter, accepted, &seen)
	}()
	defer func() {
		_ = conn.Close()
		<-ended
	}()

	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-ended:
		return cause
	case <-accepted:
	}
	beat := time.NewTicker(interval)
	defer beat.Stop()
	for err = each(api.Sample{Items: []api.Latest{}}); err == nil; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ended:
			return cause
		case <-beat.C:
			if sample := seen.take(); len(sample.Items) > 0 {
				err = each(sample)
			}
		}
	}
	return err
}

func check(filter string) error {
	if len(filter) > math.MaxUint16 || !utf8.ValidString(filter) || strings.ContainsRune(filter, 0) {
		return fmt.Errorf("a filter is up to %d bytes of UTF-8, without U+0000", math.MaxUint16)
	}
	// These would take messages from other clients, or make the watch a successor.
	for _, prefix := range []string{topic.SharePrefix, succession.Prefix, tag.Prefix} {
		if strings.HasPrefix(filter+"/", prefix) {
			return fmt.Errorf("only a plain topic filter can be watched, not one under %s", prefix)
		}
	}
	return topic.CheckFilter(filter, math.MaxInt)
}

// follow is the MQTT client. It returns why its connection has ended.
func follow(conn net.Conn, filter string, accepted chan<- struct{}, seen *sampler) error {
	connect := packet.Connect{Version: packet.V5, ClientID: clientPrefix + rand.Text()[:8], CleanStart: true}
	subscribe := packet.Subscribe{PacketID: 1, Requests: []packet.Request{{Filter: filter, Options: packet.Options{RetainHandling: packet.RetainNever}}}}
	if _, err := conn.Write(subscribe.Append(connect.Append(nil), packet.V5)); err != nil {
		return errEnded
	}
	var publish packet.Publish
	for frames := packet.NewScanner(conn); ; {
		frame, more := frames.Next()
		if !more {
			return errEnded
		}
		switch frame.Type {
		case packet.TypeConnack:
			if reason := packet.Reason(frame.Body[1]); reason.Failed() {
				return fmt.Errorf("the broker refused the watch with reason code %s", reason)
			}
		case packet.TypeSuback:
			if reason := packet.Reason(frame.Body[len(frame.Body)-1]); reason.Failed() {
				return &api.Error{Kind: api.ErrInvalid, Cause: "the broker refused the filter with reason code " + reason.String()}
			}
			close(accepted)
		case packet.TypePublish:
			if err := publish.Decode(frame, packet.V5); err != nil {
				return err
			}
			seen.add(publish.Topic, publish.Payload)
		}
	}
}
