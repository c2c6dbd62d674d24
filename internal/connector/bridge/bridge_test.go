package bridge

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/connector/bridge/socket"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func TestTheFirstRuleThatMatchesRenames(t *testing.T) {
	topics := []definition.Topic{
		{Filter: "a/+", LocalPrefix: "here/", RemotePrefix: "first/"},
		{Filter: "#", Direction: definition.Both, LocalPrefix: "here/", RemotePrefix: "second/"},
		{Filter: "$share/g/$tag/line/jobs", RemotePrefix: "site7/"},
		{Filter: "cmd", Direction: definition.In},
		{Filter: "second/covered", Direction: definition.In},
		{Filter: "$heir/offer"},
	}
	for name, want := range map[string]string{
		"here/a/1": "first/a/1 true", "here/a/1/2": "second/a/1/2 true", "here": "second true", "jobs": "site7/jobs true", "cmd": "cmd false",
	} {
		if renamed, matched := renamingOf(topics, outgoing).apply(name); fmt.Sprint(renamed, " ", matched) != want {
			t.Errorf("%s goes out as %s, %t; want %s", name, renamed, matched, want)
		}
	}
	want := "map[cmd:{2 true true 1} second/#:{2 true true 1}]"
	if got := fmt.Sprint(subscriptions(topics, incoming)); got != want {
		t.Errorf("it subscribes to %s; want %s", got, want)
	}
}

func TestFormerTopicsAreRememberedWithinALimit(t *testing.T) {
	with := func(old *terms, topics ...definition.Topic) *terms {
		next := &terms{Definition: definition.Bridge{Topics: topics}}
		next.follow(old)
		return next
	}
	both, out := definition.Topic{Filter: "a", Direction: definition.Both}, definition.Topic{Filter: "a"}
	narrowed := with(with(new(terms), both), out)
	if len(narrowed.Former) != 1 || len(with(narrowed, out).Former) != 1 || len(with(narrowed, both).Former) != 0 {
		t.Errorf("a direction that was taken away is not remembered once, until it is back: %+v", narrowed.Former)
	}
	last := narrowed
	for i := range 1000 {
		last = with(last, definition.Topic{Filter: fmt.Sprint(i)})
	}
	if size := len(encode(*last)); size > maxFormerBytes || last.Former[0].Filter != "998" {
		t.Errorf("the terms have %d bytes, and remember %s first", size, last.Former[0].Filter)
	}
}

func TestASecretGoesOnlyWhereItWent(t *testing.T) {
	login := func(user, password string) definition.Login { return definition.Login{User: user, Password: password} }
	inFields, inURL := definition.Bridge{URL: "mqtt://a:1883", Login: login("u", "secret")}, definition.Bridge{URL: "mqtt://u:secret@a"}
	for _, c := range []struct{ old, given, want definition.Bridge }{
		{inFields, inFields.Public(), inFields},
		{inURL, inURL.Public(), inFields},
		{inURL, inURL, inURL},
		{definition.Bridge{URL: "ws://a/?key"}, definition.Bridge{URL: "ws://a:80/", Login: login("u", "new")}, definition.Bridge{URL: "ws://a:80/?key", Login: login("u", "new")}},
		{inFields, definition.Bridge{URL: "mqtt://a:1883", Login: login("u", "")}, inFields},
		{inFields, definition.Bridge{URL: "mqtt://b", Login: login("u", "")}, definition.Bridge{URL: "mqtt://b", Login: login("u", "")}},
		{inFields, definition.Bridge{URL: "mqtt://a:1883", Login: login("v", "")}, definition.Bridge{URL: "mqtt://a:1883", Login: login("v", "")}},
	} {
		if keepSecrets(&c.given, &c.old); encode(c.given) != encode(c.want) {
			t.Errorf("after %s it is %s; want %s", encode(c.old), encode(c.given), encode(c.want))
		}
	}
}

// The link is cut in any round trip with the same chance, up to half of them.
func TestABadLinkConvictsNoMessage(t *testing.T) {
	for _, odds := range []int{2, 3, 5, 10} {
		random, position := rand.New(rand.NewPCG(uint64(odds), 0)), uint64(0)
		var s suspicion
		for range 20_000 {
			handshake := 2
			if s.stuck {
				handshake = 1 + carefulPings
			}
			trips := 0
			for random.IntN(odds) != 0 {
				trips++
			}
			alone := s.stuck && trips == handshake
			if trips > handshake {
				s.clear()
				position++
			}
			if trips < handshake {
				s.doubt()
			} else if s.closed(position, alone, socket.ErrClosed) {
				t.Fatalf("a link that is cut in one round trip of %d has convicted message %d", odds, position)
			}
		}
	}
}

func TestWhichEndsConvictAMessage(t *testing.T) {
	said := func(reason packet.Reason) error { return disconnected{errors.New("said"), reason} }
	for _, c := range []struct {
		cause error
		want  int
	}{
		{socket.ErrClosed, 2 + convictingCloses}, {said(packet.ProtocolError), 2 + convictingCloses}, {said(packet.PacketTooLarge), 2},
		{said(packet.SessionTakenOver), 0}, {said(packet.QuotaExceeded), 0}, {errors.New("silent"), 0},
	} {
		var s suspicion
		got := 0
		for links := 1; links < 50 && got == 0; links++ {
			if s.closed(0, s.stuck, c.cause) {
				got = links
			}
		}
		if got != c.want {
			t.Errorf("%#v convicts after %d connections; want %d", c.cause, got, c.want)
		}
	}
}

func TestAnEchoIsHeardOnceAndNotForLong(t *testing.T) {
	var e echoes
	now, d := time.Now(), &inprocess.Delivery{Payload: []byte("on"), Relayed: inprocess.Relayed{QoS: 1}}
	e.expect(d, "a", now)
	e.expect(d, "a", now) // sent again
	if e.heard("b", d.Payload, now) || !e.heard("a", d.Payload, now.Add(echoTime+time.Second)) || e.heard("a", d.Payload, now.Add(echoTime+time.Second)) {
		t.Error("an echo is not heard exactly once")
	}
	d.Position++
	if e.expect(d, "a", now.Add(echoTime+time.Second)); e.heard("a", d.Payload, now.Add(4*echoTime)) {
		t.Error("a message long after is taken for an echo")
	}
}
