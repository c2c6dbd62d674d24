package websession

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/edge/inprocess"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// These tests are for what HTTP cannot show: what waits for which commit, and
// the parts of a message that no route sets.

// A gatedStore lets a test keep a commit from ending.
type gatedStore struct {
	*store.Store
	gate    atomic.Pointer[chan struct{}]
	waiting chan struct{}
}

func (s *gatedStore) Commit(batch *store.Batch) error {
	if gate := s.gate.Load(); gate != nil {
		select {
		case s.waiting <- struct{}{}:
		default:
		}
		<-*gate
	}
	return s.Store.Commit(batch)
}

func (s *gatedStore) shut(t *testing.T) (open func()) {
	gate := make(chan struct{})
	s.gate.Store(&gate)
	open = func() {
		if s.gate.Swap(nil) != nil {
			close(gate)
		}
	}
	t.Cleanup(open)
	return open
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantReason(t *testing.T, err error, want packet.Reason) {
	t.Helper()
	if fault, ok := errors.AsType[*packet.Error](err); !ok || fault.Reason != want {
		t.Errorf("got %v; want the reason %s", err, want)
	}
}

func loadPolicy(t *testing.T, settings auth.Settings) *auth.Policy {
	policy, err := auth.Load(settings, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(policy.Close)
	return policy
}

// newStore is the restorer of a store that has nothing in it.
type newStore struct{}

func (newStore) Row(store.Table, string, []byte) error   { return nil }
func (newStore) Queue(*broker.Worker, *store.Saved) bool { return false }
func (newStore) Check() error                            { return nil }
func (newStore) Finish(*broker.Worker) error             { return nil }

func startGated(t *testing.T) (context.Context, *Sessions, *gatedStore) {
	t.Parallel()
	disk := vfs.NewMem()
	disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 40, AvailBytes: 1 << 40})
	opened, err := store.Open(store.Options{Dir: "/data", FS: disk})
	must(t, err)
	s := &gatedStore{Store: opened, waiting: make(chan struct{}, 1)}
	settings := rules.Settings{Limits: config.Default().Limits, Policy: loadPolicy(t, auth.Settings{AllowAnonymous: true})}
	core := broker.New(settings, s, nil, slog.New(slog.DiscardHandler))
	web := New(rpc.New(core, nil))
	must(t, core.Start(broker.Parts{Restorer: newStore{}, Extension: web}))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(func() {
		cancel()
		must(t, errors.Join(core.Close(), opened.Close()))
	})
	return ctx, web, s
}

// ended is a context with which a call does its work, and waits for nothing.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func numberOne(topic string) Numbered {
	return Numbered{Sequence: "s", Number: 1, Create: true, Messages: []WebMessage{{Topic: topic}}}
}

func TestNothingIsToldOfANumberBeforeItIsStored(t *testing.T) {
	ctx, web, s := startGated(t)
	must(t, web.OpenSequence(ctx, inprocess.Caller{}, "s", SequenceTerms{Note: "kept"}))
	port, err := web.Attach(ctx, inprocess.Caller{}, inprocess.Attachment{ClientID: "$web/reader", Persistent: true, Window: 9, Filters: []string{"a"}})
	must(t, err)

	open := s.shut(t)
	_, first := web.PostNumbered(ended(), inprocess.Caller{}, numberOne("a"))
	<-s.waiting
	_, repeat := web.PostNumbered(ended(), inprocess.Caller{}, numberOne("a"))
	_, asked := web.AskSequence(ended(), inprocess.Caller{}, "s")
	_, delivered := port.Next(ended())
	for _, err := range []error{first, repeat, asked, delivered} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("an answer did not wait for the commit: %v", err)
		}
	}

	open()
	receipt, err := web.PostNumbered(ctx, inprocess.Caller{}, numberOne("a"))
	if want := (Receipt{Ranges: sequence.Ranges{{Lower: 1, Upper: 1}}, Repeat: true, Note: "kept"}); err != nil || !reflect.DeepEqual(receipt, want) {
		t.Errorf("got %+v, %v", receipt, err)
	}
	_, err = port.Next(ctx)
	must(t, err)
	if d, err := port.Next(ended()); err == nil {
		t.Errorf("the repeat was delivered: %+v", d)
	}
}

func TestPostedMessagesAreJudgedTogether(t *testing.T) {
	ctx, web, _ := startGated(t)
	port, err := web.Attach(ctx, inprocess.Caller{}, inprocess.Attachment{ClientID: "$web/reader", Window: 9, Filters: []string{"#"}})
	must(t, err)
	for _, bad := range []struct {
		WebMessage
		reason packet.Reason
	}{
		{WebMessage{Topic: "$heir/events"}, packet.NotAuthorized},
		{WebMessage{Topic: "$SYS/broker/uptime"}, packet.NotAuthorized},
		{WebMessage{Topic: "a/+"}, packet.TopicNameInvalid},
		{WebMessage{Topic: "a", QoS: 3}, packet.ProtocolError},
		{WebMessage{Topic: "a", Payload: make([]byte, 16<<20)}, packet.PacketTooLarge},
		{WebMessage{Topic: "a", Payload: []byte{0xff}, Properties: packet.Properties{Text: true}}, packet.PayloadFormatInvalid},
		{WebMessage{Topic: "a", Properties: packet.Properties{ContentType: "caf\xe9"}}, packet.ProtocolError},
		{WebMessage{Topic: "a", Properties: packet.Properties{ContentType: strings.Repeat("a", 1<<16)}}, packet.ProtocolError},
		{WebMessage{Topic: "a", Properties: packet.Properties{ResponseTopic: "#"}}, packet.ProtocolError},
	} {
		n := numberOne("refused with it")
		n.Messages = append(n.Messages, bad.WebMessage)
		_, err := web.PostNumbered(ctx, inprocess.Caller{}, n)
		wantReason(t, err, bad.reason)
		wantReason(t, web.Post(ctx, inprocess.Caller{}, n.Messages...), bad.reason)
	}

	want := packet.Properties{ContentType: "a/b", ResponseTopic: "r", CorrelationData: []byte{0}, Text: true, User: []packet.UserProperty{{Name: "unit", Value: "°C"}}}
	n := numberOne("accepted")
	n.Messages[0].Properties = want
	n.Messages[0].Properties.User = []packet.UserProperty{{Name: "heir-for", Value: "x"}, want.User[0], {Name: broker.PositionProperty, Value: "7"}}
	_, err = web.PostNumbered(ctx, inprocess.Caller{}, n)
	must(t, err)
	if d, err := port.Next(ctx); err != nil || d.Topic != "accepted" || d.Position != 0 || !reflect.DeepEqual(d.Properties, want) {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestPortKeepsPositionsAndItsWindow(t *testing.T) {
	ctx, web, _ := startGated(t)
	attachment := inprocess.Attachment{ClientID: "$web/reader", Persistent: true, Window: 2, Filters: []string{"#"}}
	old, err := web.Attach(ctx, inprocess.Caller{}, attachment)
	must(t, err)
	large := make([]byte, 1<<20) // several times what fills an outbox
	must(t, web.Post(ctx, inprocess.Caller{}, WebMessage{Topic: "0", Payload: large}, WebMessage{Topic: "1", QoS: 2, Payload: large}, WebMessage{Topic: "2", QoS: 1}))
	first, err := old.Next(ctx)
	must(t, err)
	take := func(port *inprocess.Port, topic string, offset uint64, dup bool) {
		t.Helper()
		if d, err := port.Next(ctx); err != nil || d.Topic != topic || d.Position != first.Position+offset || d.Dup != dup {
			t.Fatalf("got %q at %d (dup %t), %v; want %q at %d", d.Topic, d.Position, d.Dup, err, topic, first.Position+offset)
		}
	}
	if old.Full() {
		t.Error("the port is full while it has more to give")
	}
	take(old, "1", 1, false)
	if old.Ack(first.Position + 2); !old.Full() {
		t.Error("a position that was never given out has made room")
	}

	_, err = web.Attach(ctx, inprocess.Caller{}, inprocess.Attachment{ClientID: attachment.ClientID, Filters: []string{"a", "#/b"}})
	wantReason(t, err, packet.TopicFilterInvalid)
	if !old.Holds(first.Position) {
		t.Error("a refused attachment has changed the session")
	}
	port, err := web.Attach(ctx, inprocess.Caller{}, attachment)
	must(t, err)
	_, err = old.Next(ctx)
	wantReason(t, err, packet.SessionTakenOver)
	port.Ack(first.Position)
	take(port, "1", 1, true)
	take(port, "2", 2, false)

	web.core.Update(func(w *broker.Worker) { web.core.Find(attachment.ClientID).Local().Discard(w, broker.ByFailure, nil) })
	port, err = web.Attach(ctx, inprocess.Caller{}, attachment)
	must(t, err)
	must(t, web.Post(ctx, inprocess.Caller{}, WebMessage{Topic: "new"}))
	port.Ack(first.Position + 2)
	if d, err := port.Next(ctx); err != nil || port.Resumed() || !port.Holds(d.Position) {
		t.Errorf("a position of the old session has acknowledged %+v, %v", d, err)
	}
}

// One login a second may be checked here, so any more that pass were remembered.
func TestLoginIsRememberedUntilAReloadOrABan(t *testing.T) {
	ctx, web, _ := startGated(t)
	file := filepath.Join(t.TempDir(), "passwords")
	reload := func(password string, rate int) {
		must(t, auth.SetPassword(file, "ada", []byte(password)))
		web.core.Reload(rules.Settings{
			Limits: config.Default().Limits, Policy: loadPolicy(t, auth.Settings{PasswordFile: file}),
			Admission: admission.Limits{ConnectRatePerAddress: rate},
		})
	}
	logIn := func(password string) (inprocess.Caller, error) {
		credentials := auth.Credentials{Username: "ada", HasUsername: true, Password: []byte(password), HasPassword: true}
		return web.Login(ctx, credentials, netip.MustParseAddrPort("127.0.0.1:1"))
	}
	reload("old", 1)
	for range 100 {
		_, err := logIn("old")
		must(t, err)
	}
	if _, err := logIn("wrong"); err == nil {
		t.Error("a wrong password has passed")
	}
	reload("new", 0)
	_, err := logIn("old")
	wantReason(t, err, packet.BadUserNameOrPassword)
	caller, err := logIn("new")
	must(t, err)

	expired := caller
	expired.Identity.Expires = time.Now()
	wantReason(t, web.Post(ctx, expired, WebMessage{Topic: "a"}), packet.MaximumConnectTime)
	web.core.Update(func(w *broker.Worker) { _, err = w.Ban(admission.Ban{User: "ada"}) })
	must(t, err)
	_, err = logIn("new")
	wantReason(t, err, packet.Banned)
	wantReason(t, web.Post(ctx, caller, WebMessage{Topic: "a"}), packet.Banned)
}

func TestFailingEndpointsAreCounted(t *testing.T) {
	ctx, web, _ := startGated(t)
	expect := func(want int, when string) {
		t.Helper()
		web.core.View(func(*broker.Worker) {
			if got := web.Totals().FailingEndpoints; got != want {
				t.Errorf("%d endpoints are failing %s; want %d", got, when, want)
			}
		})
	}
	const id = inprocess.HookPrefix + "a"
	port, err := web.Attach(ctx, inprocess.Caller{Operator: true}, inprocess.Attachment{ClientID: id, Window: 1, Endpoint: &inprocess.Endpoint{Kind: "webhook"}})
	must(t, err)
	expect(0, "at first")
	web.ReportEndpoint(id, inprocess.Trouble{Cause: "503", Ongoing: true})
	expect(1, "after a failed call")
	web.ReportEndpoint(id, inprocess.Trouble{Cause: "503"})
	expect(0, "after a call that succeeded")
	port.Close(true)
	expect(1, "once one has failed")
}
