package e2e

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A cappedServer is "heirmq serve" in a process whose peak resident memory must
// stay within a cap.
type cappedServer struct {
	*mqtttest.Server
	t *testing.T
	// hooks is the URL that it may call.
	hooks string
}

const (
	// endless is more than any cap worth testing, and fullPacket is just within the default limit.
	endless    = 4 << 30
	fullPacket = 15 << 20
	// fewAllowed stands in for the counts whose defaults need a large machine.
	fewAllowed = 100
)

// TestInputFarPastEachLimit gives one broker every kind of excess in turn. It
// must say which limit was passed, and go on serving.
func TestInputFarPastEachLimit(t *testing.T) {
	mqtttest.OneProcess(t, "it caps one process")
	given := os.Getenv("HEIRMQ_TEST_MEMORY_CAP")
	if given == "" {
		t.Skip("set HEIRMQ_TEST_MEMORY_CAP, such as to 256MiB")
	}
	limit, err := limits.ParseSize(given)
	mqtttest.Check(t, err)

	hooks := newConsumer(t, takesAnything).URL
	flags := append(callingFlags(hooks), "--listen=mqtt://127.0.0.1:0", "--listen=ws://127.0.0.1:0",
		"--max-queue-size=16MiB", "--max-clean-queue-size=16MiB", "--web-max-buffered=32MiB",
		fmt.Sprint("--max-sessions=", 5*fewAllowed), fmt.Sprint("--max-endpoints=", fewAllowed/2))
	for _, name := range []string{"connections", "retained", "sequences-per-user"} {
		flags = append(flags, fmt.Sprintf("--max-%s=%d", name, fewAllowed))
	}
	server := mqtttest.Serve(t, flags...)
	// This only keeps a fault from taking the machine. It counts what is reserved too, such as threads' stacks.
	mqtttest.Check(t, unix.Prlimit(server.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: 4 * uint64(limit), Max: 4 * uint64(limit)}, nil))
	bystander := server.Connect(v5, "bystander").Subscribe(1, "alive")

	for _, excess := range []struct {
		name string
		send func(cappedServer)
	}{
		{"packets", cappedServer.largePackets}, {"subscriptions", cappedServer.manySubscriptions},
		{"arrivals", cappedServer.largeArrivals}, {"queues", cappedServer.unreadMessages}, {"retained", cappedServer.manyRetained},
		{"requests", cappedServer.largeRequests}, {"SOAP", cappedServer.largeEnvelopes}, {"sequences", cappedServer.manySequences},
		{"clients", cappedServer.manyClients},
	} {
		t.Run(excess.name, func(t *testing.T) { excess.send(cappedServer{server, t, hooks}) })
		expectAlive(bystander)
		peak := peakResident(t, server.PID())
		if t.Logf("the peak is %d MiB after %s", peak/config.MiB, excess.name); peak > limit {
			t.Errorf("that is over the cap of %v", limit)
		}
	}
}

func peakResident(t *testing.T, pid int) (peak config.Size) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	mqtttest.Check(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	mqtttest.Check(t, err)
	return peak * config.KiB
}

// dial closes its connection with the subtest.
func (s cappedServer) dial() *mqtttest.Client {
	return mqtttest.NewClient(s.t, mqtttest.Dial(s.t, s.URL(), nil), v5)
}

// pour writes head and then filler, until that makes size or the broker has had enough.
func pour(conn net.Conn, head, filler string, size int) {
	go func() {
		piece := bytes.Repeat([]byte(filler), 64<<10/len(filler))
		_, err := io.WriteString(conn, head)
		for sent := 0; err == nil && sent < size; sent += len(piece) {
			_, err = conn.Write(piece)
		}
	}()
}

func (s cappedServer) expectWords(text, words string) {
	s.t.Helper()
	if !strings.Contains(text, words) {
		s.t.Errorf("the refusal %.300q lacks %q", text, words)
	}
}

func (s cappedServer) expectDisconnect(c *mqtttest.Client, words string) {
	s.t.Helper()
	s.expectWords(mqtttest.Answer[*packets.Disconnect](c).Properties.ReasonString, words)
	c.Close()
}

func filled(unit string) string { return strings.Repeat(unit, fullPacket/len(unit)) }

func withLength(text string) string {
	return string(binary.AppendUvarint(nil, uint64(len(text)))) + text
}

func (s cappedServer) largePackets() {
	c := s.dial().Connect("")
	pour(c.Conn, "\x30\xFF\xFF\xFF\x7F", "x", endless)
	s.expectDisconnect(c, "packet size limit of 16777216")

	for words, data := range map[string][]byte{
		"limit of 65535 filters":                  mqtttest.Frame(0x82, "\x00\x01\x00"+filled("\x00\x01a\x00")),
		"65535 filters in one packet":             mqtttest.Frame(0xA2, "\x00\x01\x00"+filled("\x00\x01a")),
		"limit of 1024 heir- user properties":     mqtttest.Frame(0x82, "\x00\x01"+withLength(filled("\x26\x00\x05heir-\x00\x00"))+"\x00\x01a\x00"),
		"limit of 65535 Subscription Identifiers": mqtttest.Frame(0x30, "\x00\x01a"+withLength(filled("\x0B\x01"))),
		"limit of 128 topic levels":               v5.Encode(&packets.Publish{Topic: strings.Repeat("/", 65_535)}),
		"alias 65535 is over the limit of 64":     v5.Encode(publishWith("a", "", 0, packets.Properties{TopicAlias: new(uint16(65_535))})),
	} {
		c := s.dial().Connect("")
		c.SendBytes(data)
		s.expectDisconnect(c, words)
	}

	c = s.dial().Connect("")
	var unreleased []packets.Packet
	for range 65_535 {
		unreleased = append(unreleased, &packets.Publish{Topic: "a", QoS: 2, PacketID: c.NextID()})
	}
	pour(c.Conn, string(v5.Encode(unreleased...)), "x", 0)
	for range 1024 {
		mqtttest.Expect[*packets.Pubrec](c)
	}
	s.expectDisconnect(c, "Receive Maximum of 1024")
}

func (s cappedServer) manySubscriptions() {
	for _, run := range []struct{ count, size, accepted int }{{50_000, 8, 10_000}, {250, 60_000, 10_000 << 10 / 60_000}} {
		c, accepted := s.dial().Connect(""), 0
		for round := range 4 {
			filters := make([]string, run.count)
			for i := range filters {
				filters[i] = numbered(round*run.count+i, run.size)
			}
			accepted += run.count - bytes.Count(c.TrySubscribe(0, filters...), []byte{packets.SubackQuotaexceeded})
		}
		expectSame(s.t, "the filters accepted", accepted, run.accepted)
		c.Disconnect()
	}
	c := s.dial().Connect("")
	for words, filter := range map[string]string{
		"levels are over the limit of 128":    strings.Repeat("+/", 30_000),
		"successors are over the limit of 64": "$heir/successor/a" + strings.Repeat(",a", 30_000),
		"for are over the limit of 1024":      "$heir/offer?for=a" + strings.Repeat(",a", 30_000),
		"tag keys than the limit of 64":       "$tag/a" + strings.Repeat(",a", 30_000) + "/t",
	} {
		expectSame(s.t, "SUBACK", c.TrySubscribe(0, filter), []byte{packets.SubackTopicFilterinvalid})
		s.Stderr.Await("refusing subscription", words)
	}
}

func (s cappedServer) largeArrivals() {
	c := s.dial()
	pour(c.Conn, "\x10\xFF\xFF\xFF\x7F", "x", endless)
	c.ExpectClose()
	s.Stderr.Await("refusing connection", "limit of 1048576")

	unfinished := mqtttest.Frame(0x10, strings.Repeat("x", 1_000_000))[:64<<10]
	for range 3000 {
		s.dial().SendBytes(unfinished)
	}
	s.Stderr.AwaitCount(3000-256, "refusing connection", "256 large CONNECT packets")
}

func (s cappedServer) unreadMessages() {
	const size, count = 100 << 10, 5000
	s.dial().Connect("never reads").Subscribe(0, "flood")
	s.dial().Connect("never acknowledges", mqtttest.ReceiveMaximum(1)).Subscribe(1, "flood")
	s.dial().Connect("away", mqtttest.Persistent).Subscribe(1, "flood").Disconnect()
	publisher, payload := s.dial().Connect("publisher"), strings.Repeat("x", size)
	for range count {
		publisher.Publish("flood", payload, 1)
	}
	for id, reason := range map[string]string{"never reads": "slow", "never acknowledges": "queue_full", "away": "queue_full"} {
		s.Stderr.Await("dropping messages", id, reason)
	}
}

func (s cappedServer) manyRetained() {
	c, accepted := s.dial().Connect(""), 0
	for i := range 50 * fewAllowed {
		if c.TryPublish(&packets.Publish{Topic: fmt.Sprint("kept/", i), Payload: make([]byte, 100<<10), QoS: 1, Retain: true}) != packets.PubackQuotaExceeded {
			accepted++
		}
	}
	expectSame(s.t, "the messages retained", accepted, fewAllowed)
	s.Stderr.Await("refusing message", "limit on retained messages")
}

// beginRequest sends the head of a request that closes its connection, and pours the rest.
func (s cappedServer) beginRequest(base, call, head, filler string, size int) net.Conn {
	_, address, _ := strings.Cut(base, "://")
	conn := mqtttest.Dial(s.t, "mqtt://"+address, nil)
	pour(conn, call+" HTTP/1.1\r\nHost: "+address+"\r\n"+head, filler, size)
	return conn
}

func (s cappedServer) expectRefusal(conn net.Conn, status int, words string) {
	s.t.Helper()
	mqtttest.Check(s.t, conn.SetReadDeadline(time.Now().Add(mqtttest.Patience)))
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	mqtttest.Check(s.t, err)
	text, _ := io.ReadAll(answer.Body) // one with no length ends in a reset
	_, _ = answer.Body.Close(), conn.Close()
	expectSame(s.t, "the status for "+words, answer.StatusCode, status)
	s.expectWords(string(text), words)
}

func (s cappedServer) largeRequests() {
	announced, chunked := fmt.Sprintf("Content-Length: %d\r\n\r\n", endless), fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n", endless)
	for _, head := range []string{announced, chunked} {
		s.expectRefusal(s.beginRequest(s.Web, "POST "+toJobs, head, "x", endless), http.StatusRequestEntityTooLarge, "limit of 16777216")
		s.expectRefusal(s.beginRequest(s.Web, "POST /soap", head, " ", endless), http.StatusRequestEntityTooLarge, "limit of 16777216")
		s.expectRefusal(s.beginRequest(s.HTTP, "PUT /api/v1/clients/c/tags", head, " ", endless), http.StatusRequestEntityTooLarge, "limit of 8388608")
	}
	s.expectRefusal(s.beginRequest(s.HTTP, "POST /api/v1/tags", announced, " ", endless), http.StatusRequestEntityTooLarge, "limit of 268435456")
	for _, base := range []string{s.Web, s.HTTP, s.Listeners[1]} {
		s.expectRefusal(s.beginRequest(base, "GET /", "Long: ", "x", endless), http.StatusRequestHeaderFieldsTooLarge, "Too Large")
	}

	operator := newAPIUser(s.t, &s.Endpoints)
	operator.refused(http.StatusBadRequest, "PUT clients/c/tags", `{"k":[`+strings.Repeat("1,", 3_000_000)+`1]}`, "limit of 10000")
	var keys strings.Builder
	for i := range 500_000 {
		fmt.Fprintf(&keys, `"%d":1,`, i)
	}
	operator.refused(http.StatusBadRequest, "PUT clients/c/tags", "{"+keys.String()+`"k":1}`, "limit of 64")

	// None of these bodies ever ends, so only a refusal is answered.
	const requests, room = 100, 4
	refusals := make(chan string, requests)
	for range requests {
		conn := s.beginRequest(s.Web, "POST "+toJobs, fmt.Sprintf("Content-Length: %d\r\n\r\n", fullPacket), "x", 8<<20)
		go func() {
			var text []byte
			if answer, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				text, _ = io.ReadAll(answer.Body)
				_ = answer.Body.Close()
			}
			refusals <- string(text)
		}()
	}
	for range requests - room {
		s.expectWords(mqtttest.Await(s.t, "a refusal", refusals), "limit of 33554432")
	}
}

func (s cappedServer) largeEnvelopes() {
	web := mqtttest.NewWebClient(s.t, s.WebURL)
	mqtttest.Eventually(s.t, "the earlier bodies to go", func() bool { return web.Do("POST", toJobs, filled("x")).Status == http.StatusOK })
	c := soap12.client(s.t, web)
	c.refused("", soapNotify("a", filled("<a>")), "limit of 64")
	c.refused("", soapNotify("a", "<a>"+filled("<b/>")+"</a>"), "limit of")
	c.refused("", soapNotify("a", "<a"+filled(` b=""`)+"/>"), "limit of")
	c.refused("", soapNotify(strings.Fields(strings.Repeat("a 1 ", 5000))...), "limit of 1000")
	c.refused("", soapNotify(strings.Fields(strings.Repeat("a 1 ", 50_000))...), "elements around its messages")
}

func (s cappedServer) manySequences() {
	web := mqtttest.NewWebClient(s.t, s.WebURL)
	count := func(tries, status int, words string, try func(i int) mqtttest.WebAnswer) (accepted int) {
		for i := range tries {
			if answer := try(i); answer.Status/100 == 2 {
				accepted++
			} else {
				expectProblem(s.t, answer, status, words)
			}
		}
		return accepted
	}
	large := strings.Repeat("x", 1_000_000)
	expectSame(s.t, "the messages held", count(500, http.StatusTooManyRequests, "16777216 bytes", func(i int) mqtttest.WebAnswer {
		return tryNumber(web, "0", 2+i, large)
	}), 16)
	expectSame(s.t, "the sequences", count(10*fewAllowed, http.StatusTooManyRequests, "limit of 100", func(i int) mqtttest.WebAnswer {
		return tryNumber(web, fmt.Sprint(i), 1, "")
	}), fewAllowed)

	operator := mqtttest.NewWebClient(s.t, func() string { return s.HTTP })
	expectSame(s.t, "the webhooks", count(10*fewAllowed, http.StatusConflict, "limit of 50 webhooks", func(i int) mqtttest.WebAnswer {
		return operator.Do("PUT", fmt.Sprint("/api/v1/webhooks/", i), hookTo(s.hooks, "none"), "Content-Type: application/json")
	}), fewAllowed/2)
	for i := range fewAllowed / 2 {
		callAPI(s.t, &s.Endpoints, "DELETE", fmt.Sprint("webhooks/", i), "")
	}
}

func (s cappedServer) manyClients() {
	// The first round stays connected, and the second leaves sessions behind.
	for round, words := range []string{"limit of 100 connections", "limit of 500 sessions"} {
		var accepted []*mqtttest.Client
		for i := range 20 * fewAllowed {
			c := s.dial()
			switch {
			case c.TryConnect(fmt.Sprint(round, "-", i), mqtttest.Persistent) != 0:
				s.expectWords(c.Connack.Properties.ReasonString, words)
				c.Close()
			case round == 0:
				accepted = append(accepted, c)
			default:
				c.Disconnect()
			}
		}
		s.Stderr.Await("refusing connection", words)
		for _, c := range accepted {
			c.Disconnect()
		}
	}
}
