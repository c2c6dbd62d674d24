package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mosquittofile"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// A savingMosquitto is a real one that writes a mosquitto.db.
type savingMosquitto struct {
	*mqtttest.Process
	t                *testing.T
	config, database string
	// ports replace $1 and $2 in its options.
	ports [2]string
}

// startSavingMosquitto tries other ports if somebody takes one of the free ones first.
func startSavingMosquitto(t *testing.T, options string) *savingMosquitto {
	t.Helper()
	account, err := user.Current()
	mqtttest.Check(t, err)
	m := &savingMosquitto{t: t, database: filepath.Join(t.TempDir(), "mosquitto.db")}
	mqtttest.Eventually(t, "Mosquitto to start", func() bool {
		for i := range m.ports {
			free, err := net.Listen("tcp", "127.0.0.1:0")
			mqtttest.Check(t, err)
			_, m.ports[i], _ = net.SplitHostPort(free.Addr().String())
			mqtttest.Check(t, free.Close())
		}
		m.config = mqtttest.WriteFile(t, "mosquitto.conf", strings.NewReplacer("$1", m.ports[0], "$2", m.ports[1]).Replace(options)+
			fmt.Sprintf("user %s\npersistence true\npersistence_location %s/\nmax_queued_messages 0\n", account.Username, filepath.Dir(m.database)))
		m.Process = mqtttest.Run(t, "mosquitto", "-c", m.config)
		mqtttest.Eventually(t, "Mosquitto to run or fail", func() bool { return m.Exited() || len(m.Stderr.Lines(" running")) > 0 })
		return !m.Exited()
	})
	return m
}

func (m *savingMosquitto) connect(listener int, version mqtttest.Version, clientID string, options ...mqtttest.Option) *mqtttest.Client {
	m.t.Helper()
	return mqtttest.NewClient(m.t, mqtttest.Dial(m.t, "mqtt://127.0.0.1:"+m.ports[listener], nil), version).Connect(clientID, options...)
}

// restore stops it, and makes a folder of what it has written.
func (m *savingMosquitto) restore() (data, report string) {
	m.t.Helper()
	m.Signal(syscall.SIGTERM)
	m.Succeed()
	return restoreMosquitto(m.t, m.database)
}

func restoreMosquitto(t *testing.T, database string) (data, report string) {
	t.Helper()
	data = filepath.Join(t.TempDir(), "data")
	return data, mqtttest.RunCommand(t, mqtttest.Command(t, "restore", "--from-mosquitto", database, "--data", data)).Succeed()
}

// leave returns once Mosquitto has noted that the client is gone.
func (m *savingMosquitto) leave(c *mqtttest.Client) {
	m.t.Helper()
	c.Disconnect()
	m.Stderr.Await("Client " + c.ID + " disconnected")
}

const oneOpenListener = "listener $1 127.0.0.1\nallow_anonymous true\n"

func TestRestoredMosquittoHasItsSessionsQueuesAndRetainedMessages(t *testing.T) {
	t.Parallel()
	const backlog = 300
	large := strings.Repeat("x", 100_000)
	silent, err := net.Listen("tcp", "127.0.0.1:0") // The bridge never gets a CONNACK.
	mqtttest.Check(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	m := startSavingMosquitto(t, oneOpenListener+"connection up\naddress "+silent.Addr().String()+"\nlocal_clientid local.up\nremote_username far\ntopic plant/# out 1\n")
	old := m.connect(0, mqtttest.V311, "old", mqtttest.Persistent).Subscribe(1, "plant/#", "/rooted//")
	m.leave(old)
	options := m.connect(0, v5, "options", mqtttest.Expiry(100_000))
	options.SubscribeWith(&packets.Properties{SubscriptionIdentifier: new(700)}, packets.SubOptions{Topic: "kept/+", QoS: 1, NoLocal: true, RetainAsPublished: true})
	m.leave(options.Subscribe(1, "$heir/standby"))
	writer := m.connect(0, v5, "writer")
	for i := range backlog {
		writer.Publish("plant/level", numbered(i, 20), 1)
	}
	writer.Retain("kept/large", large, 1)
	writer.PublishPacket(&packets.Publish{Topic: "kept/small", Payload: []byte("21.5"), QoS: 1, Retain: true, Properties: &packets.Properties{
		ContentType: "text/plain", MessageExpiry: new(uint32(50_000)), ResponseTopic: "answers", CorrelationData: []byte{0, 1}, User: []packets.User{{Key: "unit", Value: "°C"}},
	}})
	data, report := m.restore()
	expectWords(t, report, "3 sessions with 4 subscriptions, 602 queued messages and 0 in flight, and 2 retained messages",
		"take-over-session: local.up", "Left out 1 subscription, such as", "another meaning")

	broker := mqtttest.Serve(t, "--data", data, "--trust-user-names")
	writer = broker.Connect(v5, "writer")
	writer.Publish("plant/level", numbered(backlog, 20), 1)
	writer.Publish("/rooted//", "as written", 1)
	old = expectSessionPresent(t, broker.Connect(mqtttest.V311, "old", mqtttest.Persistent), true)
	for _, c := range []*mqtttest.Client{old, broker.Connect(v5, "local.up", mqtttest.Persistent, mqtttest.Login("far", "any"))} {
		for i := range backlog + 1 {
			c.Take("plant/level", numbered(i, 20))
		}
	}
	old.Take("/rooted//", "as written")

	expectKept := func(c *mqtttest.Client, subscriptionIDs []int) {
		c.Take("kept/large", large)
		small := c.Take("kept/small", "21.5")
		p := small.Properties
		expectSame(t, "the message", fmt.Sprintln(small.Retain, small.SubscriptionIDs, p.ContentType, p.ResponseTopic, string(p.CorrelationData), small.User("unit")),
			fmt.Sprintln(true, subscriptionIDs, "text/plain answers \x00\x01 °C"))
		if p.MessageExpiry == nil || *p.MessageExpiry > 50_000 || *p.MessageExpiry < 49_000 {
			t.Errorf("the message's expiry is %v", p.MessageExpiry)
		}
	}
	options = broker.Connect(v5, "options", mqtttest.Persistent)
	expectKept(options, []int{700})
	expectKept(broker.Connect(v5, "").Subscribe(1, "kept/#"), nil)
	options.Publish("kept/own", "not for itself", 1)
	writer.Retain("kept/new", "new", 1)
	fresh := options.Take("kept/new", "new")
	expectSame(t, "a new message", fmt.Sprint(fresh.Retain, fresh.SubscriptionIDs), "true [700]")
}

func TestRestoredMosquittoFinishesEveryExchangeOnce(t *testing.T) {
	t.Parallel()
	m := startSavingMosquitto(t, oneOpenListener)
	writer, reader := m.connect(0, v5, "writer", mqtttest.Persistent), m.connect(0, v5, "reader", mqtttest.Persistent).Subscribe(2, "t")
	writer.Publish("t", "done", 1)
	reader.Take("t", "done")
	writer.Publish("t", "released", 2)
	released := reader.Receive().PacketID
	reader.Send(&packets.Pubrec{PacketID: released})
	mqtttest.Expect[*packets.Pubrel](reader)
	writer.Publish("t", "unacknowledged", 1)
	writer.Publish("t", "unreceived", 2)
	flights := []*mqtttest.Message{reader.Receive(), reader.Receive()}
	m.leave(reader)
	writer.Publish("t", "queued", 2)
	writer.Retain("t", "replaced", 1)
	pending := []*packets.Publish{
		{Topic: "t", Payload: []byte("first pending"), QoS: 2, PacketID: 500},
		{Topic: "t", Payload: []byte("second pending"), QoS: 2, PacketID: 501, Retain: true},
	}
	for _, p := range pending {
		writer.Send(p)
		mqtttest.Expect[*packets.Pubrec](writer)
	}
	data, report := m.restore()
	expectWords(t, report, "4 queued messages and 2 in flight, and 1 retained message", "Routed 2 QoS 2 messages")

	broker := mqtttest.Serve(t, "--data", data)
	writer = expectSessionPresent(t, broker.Connect(v5, "writer", mqtttest.Persistent), true)
	pending[1].Duplicate = true // as if its PUBREC had been lost
	writer.Send(pending[1])
	mqtttest.Expect[*packets.Pubrec](writer)
	for _, p := range pending {
		writer.Send(&packets.Pubrel{PacketID: p.PacketID})
		expectSame(t, "the PUBCOMP's reason", mqtttest.Expect[*packets.Pubcomp](writer).ReasonCode, 0)
	}
	writer.Publish("t", "new", 2)

	reader = broker.Connect(v5, "reader", mqtttest.Persistent)
	expectSame(t, "the PUBREL's packet id", mqtttest.Expect[*packets.Pubrel](reader).PacketID, released)
	for _, before := range flights {
		again := reader.ExpectMessage("t", before.Text())
		expectSame(t, "the packet id, QoS and DUP", fmt.Sprint(again.PacketID, again.QoS, again.Duplicate), fmt.Sprint(before.PacketID, before.QoS, true))
	}
	for _, payload := range []string{"queued", "replaced", "first pending", "second pending", "new"} {
		reader.ExpectMessage("t", payload)
	}
	reader.ExpectNothing()
	broker.Connect(v5, "").Subscribe(1, "t").Take("t", "second pending")
}

// Mosquitto up to 2.0.15 writes the user of the client before for an anonymous one.
func TestRestoredSessionsHaveTheRightsOfTheirUserAndListener(t *testing.T) {
	t.Parallel()
	passwords := mqtttest.WriteFile(t, "passwords", "")
	mqtttest.Check(t, auth.SetPassword(passwords, "ann", []byte("ann-password")))
	staffACL := mqtttest.WriteFile(t, "staff", "topic read public\nuser ann\ntopic read staff\n")
	m := startSavingMosquitto(t, "per_listener_settings true\n"+oneOpenListener+
		"listener $2 127.0.0.1\nallow_anonymous true\npassword_file "+passwords+"\nacl_file "+staffACL+"\n")
	readers := []struct {
		id, topic string
		login     []mqtttest.Option
	}{{"ann", "staff", []mqtttest.Option{ownLogin("ann")}}, {"guest1", "public", nil}, {"guest2", "public", nil}, {"guest3", "public", nil}}
	for _, r := range readers {
		// They stay, since some releases queue nothing for an absent client under per_listener_settings.
		m.connect(1, v5, r.id, append(r.login, mqtttest.Persistent)...).Subscribe(1, "#")
	}
	m.connect(0, v5, "claimant", mqtttest.Login("unchecked", "any"), mqtttest.Persistent)
	publish := func(payload string) {
		writer := m.connect(0, v5, "")
		writer.Publish("staff", payload, 1)
		writer.Publish("public", payload, 1)
	}
	publish("before")
	data, _ := m.restore()

	// Somebody may have been given a port meanwhile, for a moment.
	var broker *mqtttest.Process
	settings := importConfig(t, m.config)
	mqtttest.Eventually(t, "HeirMQ to start on Mosquitto's ports", func() bool {
		broker = mqtttest.RunCommand(t, mqtttest.Command(t, "serve", "--config", settings, "--data", data, "--http", "127.0.0.1:0"))
		mqtttest.Eventually(t, "HeirMQ to listen or fail", func() bool { return broker.Exited() || len(broker.Stderr.Lines("msg=listening")) == 2 })
		return !broker.Exited()
	})
	publish("after")
	_, api, _ := strings.Cut(broker.Stderr.Await("serving HTTP"), "url=")
	shown := mqtttest.RunCommand(t, mqtttest.Command(t, "clients", "show", "ann", "--json", "--server", strings.TrimSpace(api), "--token-file", filepath.Join(data, "admin-token")))
	var ann struct {
		Drops struct{ Denied int }
	}
	mqtttest.Check(t, json.Unmarshal([]byte(shown.Succeed()), &ann))
	expectSame(t, "what has been denied to ann while she was away", ann.Drops.Denied, 1)
	expectSessionPresent(t, m.connect(0, v5, "claimant", mqtttest.Persistent), true)
	intruder := mqtttest.NewClient(t, mqtttest.Dial(t, "mqtt://127.0.0.1:"+m.ports[1], nil), v5)
	expectConnack(t, intruder, loginForbidden, "ann", mqtttest.Persistent)
	for _, r := range readers {
		c := m.connect(1, v5, r.id, append(r.login, mqtttest.Persistent)...)
		c.Take(r.topic, "before")
		c.Take(r.topic, "after")
		c.ExpectNothing()
	}
}

func TestRestoredSessionWithNoListenerKeepsMessagesUntilItsClientConnects(t *testing.T) {
	t.Parallel()
	for name, writer := range mosquittofile.Writers {
		if writer.Packed {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			data, _ := restoreMosquitto(t, mqtttest.WriteFile(t, "mosquitto.db", string(writer.File(1,
				mosquittofile.Message{ID: 1, Topic: "ann", Payload: "before", QoS: 1, Expires: time.Now().Unix() + 10_000},
				mosquittofile.Client{ID: "reader", User: "ann", Port: 1, Interval: math.MaxUint32},
				mosquittofile.Delivery{Client: "reader", Message: 1, PacketID: 65535, QoS: 1, State: mosquittofile.WaitForPuback},
				mosquittofile.Subscription{Client: "reader", Filter: "#", QoS: 1},
			))))
			acl := mqtttest.WriteFile(t, "acl", "topic write #\npattern read %u\n")
			broker := mqtttest.Serve(t, "--data", data, "--acl-file", acl, "--trust-user-names")
			publisher := broker.Connect(v5, "")
			publisher.Publish("bob", "not hers", 1)
			publisher.Publish("ann", "after", 1)
			reader := broker.Connect(v5, "reader", mqtttest.Persistent, mqtttest.Login("ann", "any"))
			expectSame(t, "the packet id", reader.Take("ann", "before").PacketID, 65535)
			reader.Take("ann", "after")
			if writer.Version == 5 { // which names no port that could be missing
				expectSame(t, "the warnings", len(broker.Stderr.Lines("no listener like")), 0)
			} else {
				broker.Stderr.Await("no listener like")
			}
		})
	}
}

func TestImportedLimitsDropNothingThatWasRestored(t *testing.T) {
	t.Parallel()
	const count = 300
	// The limits on sizes and sessions may have been lowered since these were queued.
	large, readers := strings.Repeat("x", 5000), []string{"one", "two"}
	payloadOf := func(i int) string {
		if i == count {
			return large
		}
		return fmt.Sprint(i)
	}
	var records []mosquittofile.Record
	for i := 1; i <= count; i++ {
		records = append(records, mosquittofile.Message{ID: uint64(i), Topic: "t", Payload: payloadOf(i), QoS: 1})
	}
	for _, id := range readers {
		records = append(records, mosquittofile.Client{ID: id, Interval: math.MaxUint32})
		for i := 1; i <= count; i++ {
			records = append(records, mosquittofile.Delivery{Client: id, Message: uint64(i), PacketID: i, QoS: 1, State: mosquittofile.Queued})
		}
	}
	data, _ := restoreMosquitto(t, mqtttest.WriteFile(t, "mosquitto.db", string(mosquittofile.Usual.File(count, records...))))
	settings := importConfig(t, mqtttest.WriteFile(t, "mosquitto.conf", "max_queued_bytes 6000\nmax_packet_size 200\nmessage_size_limit 100\n"+
		"global_max_clients 1\nmax_inflight_messages 5\npersistent_client_expiration 1h\n"))
	broker := mqtttest.Serve(t, "--config", settings, "--data", data)
	for _, id := range readers {
		reader := expectSessionPresent(t, broker.Connect(v5, id, mqtttest.Persistent), true)
		for i := 1; i <= count; i++ {
			reader.Take("t", payloadOf(i))
		}
	}
}

func TestRestoredMosquittoBecomesAClustersFirstNode(t *testing.T) {
	t.Parallel()
	data, _ := restoreMosquitto(t, mqtttest.WriteFile(t, "mosquitto.db", string(mosquittofile.Usual.File(2,
		mosquittofile.Message{ID: 1, Topic: "t", Payload: "sent", QoS: 2},
		mosquittofile.Message{ID: 2, Topic: "t", Payload: "queued", QoS: 2},
		mosquittofile.Client{ID: "reader", Interval: math.MaxUint32},
		mosquittofile.Delivery{Client: "reader", Message: 1, PacketID: 400, QoS: 2, State: mosquittofile.WaitForPubrec},
		mosquittofile.Delivery{Client: "reader", Message: 2, PacketID: 401, QoS: 2, State: mosquittofile.Queued},
		mosquittofile.Subscription{Client: "reader", Filter: "t", QoS: 2},
	))))
	cluster := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 0, withShortLease()...)
	first := cluster.Add()
	first.Data = data
	cluster.Restart(first)
	second := cluster.Join()
	second.Connect(v5, "").Publish("t", "new", 2)
	reader := second.Connect(v5, "reader", mqtttest.Persistent)
	expectSame(t, "the packet id", reader.ExpectMessage("t", "sent").PacketID, 400)
	reader.ExpectMessage("t", "queued")
	reader.ExpectMessage("t", "new")
}

func TestRestoreFromMosquittoLeavesNothingAfterARefusal(t *testing.T) {
	t.Parallel()
	whole := string(mosquittofile.Usual.File(1, mosquittofile.Message{ID: 1, Topic: "topic", Payload: "x"}, mosquittofile.Retained(1)))
	save := func(content string) string { return mqtttest.WriteFile(t, "mosquitto.db", content) }
	refuse := func(words, data string, args ...string) {
		t.Helper()
		command := mqtttest.RunCommand(t, mqtttest.Command(t, append([]string{"restore", "--data", data}, args...)...))
		if command.Wait() == 0 {
			t.Errorf("%v succeeds", args)
		}
		expectWords(t, command.Stderr.String(), words)
	}
	parent := filepath.Join(t.TempDir(), "new")
	for words, args := range map[string][]string{
		"cut short":             {"--from-mosquitto", save(whole[:len(whole)-1])},
		"is not text":           {"--from-mosquitto", save(strings.Replace(whole, "topic", "top\xffc", 1))},
		"SQLite":                {"--from-mosquitto", save("SQLite format 3\x00")},
		"not a regular file":    {"--from-mosquitto", t.TempDir()},
		"unexpected argument":   {"--from-mosquitto", save(whole), "backup.tar"},
		"with --from-mosquitto": {save(whole)},
	} {
		refuse(words, filepath.Join(parent, "data"), args...)
		expectNoFile(t, parent)
	}
	database := save(whole)
	refuse("not empty", filepath.Dir(database), "--from-mosquitto", database)
	left, err := os.ReadDir(filepath.Dir(database))
	mqtttest.Check(t, err)
	expectSame(t, "the files in the folder", len(left), 1)
}
