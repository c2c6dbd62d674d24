package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

// TestRandomSuccessionsKeepThePromise plays seeded histories of a crew of MQTT 5
// clients, each with jobs of its own and each the others' successor.
// HEIRMQ_TEST_SEEDS says which; in every fourth, the broker is killed rather
// than stopped.
func TestRandomSuccessionsKeepThePromise(t *testing.T) {
	t.Parallel()
	for seed, end := seeds.Chosen(t, "4"); seed < end; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			c := newCrew(t, seed)
			for range 300 {
				c.step()
			}
			c.drain()
			c.ledger.checkOneConsumerAtATime()
			if len(c.ledger.terms) == 0 {
				t.Error("nothing was inherited")
			}
		})
	}
}

// A crew is driven from one goroutine, but seldom waits for the publisher's
// acknowledgements, so its steps fall among messages on their way.
type crew struct {
	t       *testing.T
	dice    *rand.Rand
	ledger  jobLedger
	history []string

	endpoints *mqtttest.Endpoints
	// restartBroker calls hangUp while the broker is stopping.
	restartBroker func(hangUp func())

	members     []*crewMember
	connections int
	publisher   *mqtttest.Client
	unaccepted  map[uint16]*ledgerJob
}

type crewMember struct {
	ledgerSession
	persistent         bool
	declaration, offer string
	// mustResume is set while a clean start would rightly discard its queue.
	mustResume bool
	// unreleased holds the session's QoS 2 packet ids that await PUBREL.
	unreleased map[uint16]*ledgerJob
	conn       *crewConnection
}

type crewConnection struct {
	*mqtttest.Client
	number       int
	held, acking []crewDelivery
	closing      bool
}

type crewDelivery struct {
	job      *ledgerJob
	packetID uint16
}

func newCrew(t *testing.T, seed uint64) *crew {
	c := &crew{t: t, dice: rand.New(rand.NewPCG(seed, 0))}
	c.ledger = jobLedger{
		t: t, lastSeen: make(map[ledgerTurn]int), terms: make(map[ledgerClientTerm]ledgerTerm),
		released: make(map[ledgerClientTerm]bool), undeclared: make(map[int]bool),
	}
	if seed%4 == 3 {
		server := mqtttest.Serve(t)
		c.endpoints, c.restartBroker = &server.Endpoints, func(hangUp func()) {
			server.Kill()
			hangUp()
			c.ledger.crashed()
			server.Restart()
		}
	} else {
		broker := mqtttest.Start(t)
		c.endpoints, c.restartBroker = &broker.Endpoints, func(hangUp func()) {
			broker.StopWhile(hangUp)
			broker.Restart()
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the history:\n%s", strings.Join(c.history, "\n"))
		}
	})
	c.connectPublisher()
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		c.members = append(c.members, &crewMember{ledgerSession: ledgerSession{client: id}})
	}
	for _, m := range c.members {
		c.connect(m)
	}
	return c
}

func (c *crew) note(format string, args ...any) {
	c.history = append(c.history, fmt.Sprintf(format, args...))
}

func (c *crew) pick(choices ...string) string { return choices[c.dice.IntN(len(choices))] }

func (c *crew) anyone() *crewMember { return c.members[c.dice.IntN(len(c.members))] }

func (c *crew) step() {
	m := c.anyone()
	switch roll := c.dice.IntN(100); {
	case roll < 25:
		c.publish()
	case roll < 27:
		c.restart()
	case m.conn == nil && roll < 70 || roll < 32:
		c.connect(m)
	case m.conn == nil:
		c.publish()
	case roll < 47:
		c.leave(m, false)
	case roll < 51:
		c.leave(m, m.persistent || strings.Contains(m.declaration, "on=any"))
	case roll < 59:
		m.offer = c.drawOffer()
		c.subscribe(m, m.offer)
	case roll < 63 && m.offer != "":
		c.withdraw(m, &m.offer)
	case roll < 67:
		m.declaration, m.mustResume = c.drawDeclaration(m), false
		c.subscribe(m, m.declaration)
	case roll < 69 && m.persistent && m.declaration != "":
		c.withdraw(m, &m.declaration)
		m.mustResume, c.ledger.undeclared[m.conn.number] = true, true
	default:
		c.work(m, c.dice.IntN(8))
	}
}

// drawOffer leaves out "all" now and then, so that everything is set aside.
func (c *crew) drawOffer() string {
	return "$heir/offer" + c.pick("?all", "?all", "?all&capacity=1", "?all&capacity=3", "")
}

func (c *crew) drawDeclaration(m *crewMember) string {
	other := c.anyone()
	for other == m {
		other = c.anyone()
	}
	return "$heir/successor/" + other.client + c.pick("", ",*", ","+c.anyone().client) + c.pick("", "", "?on=any", "?grace=5ms")
}

func (c *crew) connectPublisher() {
	c.publisher, c.unaccepted = c.endpoints.Connect(mqtttest.V5, "publisher"), make(map[uint16]*ledgerJob)
}

func (c *crew) publish() {
	for range 1 + c.dice.IntN(8) {
		m := c.anyone()
		if m.generation == 0 {
			continue
		}
		job, id := c.ledger.add(m.ledgerSession, byte(1+c.dice.IntN(2))), c.publisher.NextID()
		c.unaccepted[id] = job
		c.note("publish %d for %v at QoS %d", job.number, job.queue, job.qos)
		c.publisher.Send(&packets.Publish{Topic: "jobs/" + m.client, Payload: []byte(strconv.Itoa(job.number)), QoS: job.qos, PacketID: id})
	}
	if len(c.unaccepted) > 40 {
		c.awaitAcceptance()
	}
}

func (c *crew) awaitAcceptance() {
	for len(c.unaccepted) > 0 {
		p := c.publisher.Next()
		if p == nil {
			c.t.Fatalf("the publisher was disconnected")
		}
		c.noteAcceptance(p)
		if received, ok := p.(*packets.Pubrec); ok {
			c.publisher.Send(&packets.Pubrel{PacketID: received.PacketID})
		}
	}
}

func (c *crew) noteAcceptance(p packets.Packet) {
	var id uint16
	var reason byte
	switch p := p.(type) {
	case *packets.Puback:
		id, reason = p.PacketID, p.ReasonCode
	case *packets.Pubrec:
		id, reason = p.PacketID, p.ReasonCode
	default:
		return
	}
	if reason != 0 {
		c.t.Fatalf("job %d is answered with 0x%02X", c.unaccepted[id].number, reason)
	}
	c.unaccepted[id].accepted = true
	delete(c.unaccepted, id)
}

// connect resumes the session or starts a new one, over a live connection too.
func (c *crew) connect(m *crewMember) {
	resumes := m.mustResume || m.persistent && c.dice.IntN(3) > 0
	options := []mqtttest.Option{mqtttest.ReceiveMaximum([]uint16{1, 2, 5, 100}[c.dice.IntN(4)])}
	if m.persistent = resumes || c.dice.IntN(3) > 0; m.persistent {
		options = append(options, mqtttest.Persistent)
	}
	if !resumes {
		options = append(options, mqtttest.CleanStart)
	}
	c.connections++
	c.note("%s makes connection %d: resumes %t, persistent %t", m.client, c.connections, resumes, m.persistent)
	conn := &crewConnection{Client: c.endpoints.Connect(mqtttest.V5, m.client, options...), number: c.connections}
	if conn.Connack.SessionPresent != resumes {
		c.t.Fatalf("Session Present is %t", !resumes)
	}
	c.readToEnd(m)
	if m.conn = conn; resumes {
		m.mustResume = m.declaration == ""
		c.ledger.undeclared[conn.number] = m.mustResume
		return
	}

	// Until the new session subscribes, jobs are for the old one's successor.
	c.publish()
	c.awaitAcceptance()
	m.generation++
	m.unreleased, m.declaration, m.offer = make(map[uint16]*ledgerJob), c.drawDeclaration(m), c.drawOffer()
	c.subscribe(m, "jobs/"+m.client, m.declaration, m.offer, "$heir/events")
}

func (c *crew) subscribe(m *crewMember, filters ...string) {
	c.note("%s subscribes to %s", m.client, filters)
	m.conn.Subscribe(2, filters...)
}

func (c *crew) withdraw(m *crewMember, filter *string) {
	c.note("%s withdraws %s", m.client, *filter)
	m.conn.Unsubscribe(*filter)
	*filter = ""
}

func (c *crew) leave(m *crewMember, goodbye bool) {
	c.note("%s leaves: goodbye %t", m.client, goodbye)
	if goodbye {
		m.conn.Send(new(packets.Disconnect))
		m.mustResume = !strings.Contains(m.declaration, "on=any")
	} else {
		mqtttest.Check(c.t, m.conn.Conn.(*net.TCPConn).CloseWrite())
	}
	c.readToEnd(m)
}

func (c *crew) restart() {
	c.note("the broker restarts")
	c.restartBroker(func() {
		for _, p := range c.publisher.Drain() {
			c.noteAcceptance(p)
		}
		c.publisher.Close()
		for _, m := range c.members {
			c.readToEnd(m)
		}
	})
	c.connectPublisher()
}

func (c *crew) readToEnd(m *crewMember) {
	if m.conn == nil {
		return
	}
	m.conn.closing = true
	for _, p := range m.conn.Drain() {
		c.receive(m, p)
	}
	m.conn.Close()
	m.conn = nil
}

// work reads what has come, acknowledges the oldest few jobs, and counts them.
func (c *crew) work(m *crewMember, most int) int {
	conn := m.conn
	conn.Send(new(packets.Pingreq))
	for answered := false; !answered; {
		p := conn.Next()
		if p == nil {
			c.t.Fatalf("%s was disconnected", m.client)
		}
		_, answered = p.(*packets.Pingresp)
		c.receive(m, p)
	}
	for _, d := range conn.acking {
		d.job.settled = true // the ping came after its acknowledgement
	}
	count := min(most, len(conn.held))
	conn.acking, conn.held = conn.held[:count], conn.held[count:]
	for _, d := range conn.acking {
		c.note("%s acknowledges %d", m.client, d.job.number)
		if d.job.taken = true; d.job.qos == 1 {
			conn.Send(&packets.Puback{PacketID: d.packetID})
		} else {
			conn.Send(&packets.Pubrec{PacketID: d.packetID})
		}
	}
	return count
}

func (c *crew) receive(m *crewMember, p packets.Packet) {
	switch p := p.(type) {
	case *packets.Pubrel:
		if delete(m.unreleased, p.PacketID); !m.conn.closing {
			m.conn.Send(&packets.Pubcomp{PacketID: p.PacketID})
		}
	case *mqtttest.Message:
		c.note("  %s gets %s, id %d, dup %t, %v", m.client, p.Payload, p.PacketID, p.Duplicate, p.Properties.User)
		if p.Topic == "$heir/events" {
			c.noteEvent(p)
			return
		}
		job := c.ledger.delivered(p, m.ledgerSession, m.conn.number)
		if other := m.unreleased[p.PacketID]; other != nil && other != job {
			c.t.Fatalf("job %d has the packet id of job %d, which is not released", job.number, other.number)
		} else if p.QoS == 2 {
			m.unreleased[p.PacketID] = job
		}
		m.conn.held = append(m.conn.held, crewDelivery{job, p.PacketID})
	}
}

func (c *crew) noteEvent(m *mqtttest.Message) {
	var event struct {
		Event  string `json:"event"`
		Client string `json:"client"`
		Term   uint64 `json:"term"`
	}
	mqtttest.Check(c.t, json.Unmarshal(m.Payload, &event))
	if event.Event == "released" {
		c.ledger.released[ledgerClientTerm{event.Client, event.Term}] = true
	}
}

// drain brings everybody back with an open offer, to prove that what nobody has
// acknowledged is still queued.
func (c *crew) drain() {
	for _, m := range c.members {
		if m.conn == nil {
			c.connect(m)
		}
		c.subscribe(m, "$heir/offer?all")
	}
	c.awaitAcceptance()
	defer func() {
		if c.t.Failed() {
			c.t.Logf("still owed:\n%s", strings.Join(c.ledger.owed(), "\n"))
		}
	}()
	// A member with a small window takes long on a busy machine, so only a standstill fails.
	for least := math.MaxInt; least > 0; {
		before := least
		mqtttest.Eventually(c.t, "every job to be acknowledged and every packet id released", func() bool {
			unreleased := 0
			for _, m := range c.members {
				for c.work(m, math.MaxInt) > 0 {
					continue
				}
				unreleased += len(m.unreleased)
			}
			least = min(least, unreleased+len(c.ledger.owed()))
			return least < before
		})
	}
}
