package e2e

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A stage is a broker and a publisher of numbered jobs, on which clients of one
// MQTT version fail and inherit.
type stage struct {
	*mqtttest.Broker
	t         *testing.T
	version   mqtttest.Version
	publisher *mqtttest.Client
	clients   []*mqtttest.Client
}

const jobTopic = "jobs/build"

func newStage(t *testing.T, version mqtttest.Version, tweaks ...mqtttest.Tweak) *stage {
	t.Helper()
	return &stage{Broker: mqtttest.Start(t, tweaks...), t: t, version: version}
}

// onEachStage runs a test in MQTT 3.1.1 and in 5.
func onEachStage(t *testing.T, test func(*testing.T, *stage), tweaks ...mqtttest.Tweak) {
	t.Parallel()
	for _, version := range []mqtttest.Version{mqtttest.V311, mqtttest.V5} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			test(t, newStage(t, version, tweaks...))
		})
	}
}

func (s *stage) client(id string, options ...mqtttest.Option) *mqtttest.Client {
	s.t.Helper()
	c := s.Connect(s.version, id, options...)
	s.clients = append(s.clients, c)
	return c
}

// spare connects a standby for the jobs.
func (s *stage) spare(id string, options ...mqtttest.Option) *mqtttest.Client {
	s.t.Helper()
	return s.client(id, options...).Subscribe(2, "$heir/standby", "jobs/#")
}

// worker connects the client "worker", which takes the jobs and declares a list of successors.
func (s *stage) worker(list string, options ...mqtttest.Option) *mqtttest.Client {
	s.t.Helper()
	return s.client("worker", options...).Subscribe(2, "$heir/successor/"+list, "jobs/#")
}

// back resumes a persistent session.
func (s *stage) back(id string) *mqtttest.Client {
	s.t.Helper()
	c := s.client(id, mqtttest.Persistent)
	if !c.Connack.SessionPresent {
		s.t.Fatalf("%s has no session to resume", id)
	}
	return c
}

// lose ends a connection with no DISCONNECT, once it has been sent what was
// published so far, and returns once the broker has noticed.
func (s *stage) lose(c *mqtttest.Client) {
	s.t.Helper()
	s.Settle()
	mqtttest.Check(s.t, c.Conn.(*net.TCPConn).CloseWrite())
	c.Drain()
	s.Settle()
}

func (s *stage) stop() {
	s.t.Helper()
	s.Settle()
	s.StopWhile(func() {
		for _, c := range s.clients {
			c.Drain()
			c.Close()
		}
	})
	s.publisher, s.clients = nil, nil
}

func (s *stage) restart() {
	s.t.Helper()
	s.stop()
	s.Restart()
}

func (s *stage) sender() *mqtttest.Client {
	s.t.Helper()
	if s.publisher == nil {
		s.publisher = s.Connect(mqtttest.V5, "publisher")
		s.clients = append(s.clients, s.publisher)
	}
	return s.publisher
}

func (s *stage) post(topic, payload string, qos byte) {
	s.t.Helper()
	s.sender().Publish(topic, payload, qos)
}

func (s *stage) postJobs(first, last int, qos byte) {
	s.t.Helper()
	for job := first; job <= last; job++ {
		s.post(jobTopic, strconv.Itoa(job), qos)
	}
}

// holdJobs receives jobs, and does not acknowledge them.
func (s *stage) holdJobs(c *mqtttest.Client, first, last int) (held []*mqtttest.Message) {
	s.t.Helper()
	for job := first; job <= last; job++ {
		held = append(held, c.ExpectMessage(jobTopic, strconv.Itoa(job)))
	}
	return held
}

// A provenance is what a message's marks must say, in MQTT 5.
type provenance struct{ heirFor, redelivered string }

var (
	ownFirst       = provenance{}
	ownAgain       = provenance{redelivered: "true"}
	inheritedFirst = provenance{heirFor: "worker"}
	inheritedAgain = provenance{heirFor: "worker", redelivered: "true"}
)

// takeJobs receives and acknowledges jobs of one term, which it returns; 0 before MQTT 5.
func (s *stage) takeJobs(c *mqtttest.Client, first, last int, want provenance) (term uint64) {
	s.t.Helper()
	for job := first; job <= last; job++ {
		got := s.checkMarks(c, c.Take(jobTopic, strconv.Itoa(job)), want)
		if job > first && got != term {
			s.t.Fatalf("job %d has term %d after term %d", job, got, term)
		}
		term = got
	}
	return term
}

func (s *stage) checkMarks(c *mqtttest.Client, m *mqtttest.Message, want provenance) (term uint64) {
	s.t.Helper()
	if c.Version != mqtttest.V5 {
		return 0
	}
	term, _ = strconv.ParseUint(m.User("heir-term"), 10, 64)
	if (provenance{m.User("heir-for"), m.User("heir-redelivered")}) != want || (term > 0) != (want.heirFor != "") {
		s.t.Fatalf("%s got %v with %v; want %+v", c.ID, m, m.Properties.User, want)
	}
	return term
}

func (s *stage) checkTermGrew(before, after uint64) {
	s.t.Helper()
	if s.version == mqtttest.V5 && after <= before {
		s.t.Fatalf("term %d follows term %d", after, before)
	}
}

// expectReply expects the broker's JSON next, with these fields and no others.
func (s *stage) expectReply(c *mqtttest.Client, filter, want string) {
	s.t.Helper()
	m := c.Receive()
	c.Ack(m)
	var gotFields, wantFields map[string]any
	mqtttest.Check(s.t, json.Unmarshal([]byte(want), &wantFields))
	if json.Unmarshal(m.Payload, &gotFields) != nil || m.Topic != filter || m.Retain || !reflect.DeepEqual(gotFields, wantFields) {
		s.t.Fatalf("%s got %s on %s; want %s on %s", c.ID, m.Payload, m.Topic, want, filter)
	}
}

// finishRelease expects the PUBREL for a message, and completes it.
func (s *stage) finishRelease(c *mqtttest.Client, m *mqtttest.Message) {
	s.t.Helper()
	if got := mqtttest.Expect[*packets.Pubrel](c).PacketID; got != m.PacketID {
		s.t.Fatalf("PUBREL has id %d; want %d", got, m.PacketID)
	}
	c.Send(&packets.Pubcomp{PacketID: m.PacketID})
}

// refusal is a SUBACK's code for the version.
func (s *stage) refusal(reason byte) byte {
	if s.version != mqtttest.V5 {
		return 0x80
	}
	return reason
}

// addUsers lets ann and bob log in with stageLogin. Anonymous clients are still welcome.
func (s *stage) addUsers() {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), "passwords")
	for _, user := range []string{"ann", "bob"} {
		mqtttest.Check(s.t, auth.SetPassword(path, user, []byte("secret")))
	}
	s.Reload(func(cfg *heirmq.Config) { cfg.PasswordFile, cfg.AllowAnonymous = path, true })
}

func stageLogin(user string) mqtttest.Option { return mqtttest.Login(user, "secret") }

func (s *stage) setACL(rules string) {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), "acl")
	mqtttest.Check(s.t, os.WriteFile(path, []byte(rules), 0o600))
	s.Reload(func(cfg *heirmq.Config) { cfg.ACLFile = path })
}
