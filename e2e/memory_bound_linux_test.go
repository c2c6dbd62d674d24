package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// A memoryCase is one way for clients to make a broker hold too much.
type memoryCase struct {
	name  string
	load  func(f *flood, times int)
	flags []string
	// step must have been taken, at the highest load.
	step             string
	secure, inThrees bool
	// restarts has the broker killed afterwards, since it must also start within its bound.
	restarts bool
}

const noStore = "--durability=memory"

var memoryCases = []memoryCase{
	{name: "unread-qos1", step: "closed", load: func(f *flood, times int) {
		f.subscribers(1000*times, 1, 1)
		f.publishEach(59_000*times, 1, 64, 1)
	}},
	{name: "unread-qos0", step: "closed", load: func(f *flood, times int) {
		f.subscribers(1000*times, 1, 0)
		f.publishEach(311_000*times, 1, 64, 0)
	}},
	{name: "half-packets", step: "closed", load: func(f *flood, times int) { f.halfPackets(110*times, 15<<20, 30*time.Second) }},
	{name: "retained-names", step: "refused", load: func(f *flood, times int) { f.retain(21_000*times, 60_000, 1) }},

	{name: "unread-copies", step: "closed", load: func(f *flood, times int) {
		f.subscribers(1000*times, 1, 0)
		f.publishEach(4000, 1, 8000, 0)
	}},
	{name: "unread-properties", step: "closed", load: func(f *flood, times int) {
		f.subscribers(200*times, 1, 1)
		properties := &packets.Properties{User: slices.Repeat([]packets.User{{Key: "k", Value: strings.Repeat("x", 60_000)}}, 100)}
		f.publish(10, func(int) *packets.Publish { return &packets.Publish{Topic: "flood/0", QoS: 1, Properties: properties} })
	}},
	{name: "unread-tls", secure: true, step: "closed", load: func(f *flood, times int) {
		f.subscribers(1000*times, 1, 0)
		f.publishEach(4000, 1, 8000, 0)
	}},
	{name: "unread-persistent", step: "paged_out", load: func(f *flood, times int) {
		f.subscribers(1000*times, 1000*times, 1, mqtttest.Persistent)
		f.publishEach(10_000*times, 1000*times, 100_000/min(times, 5), 1)
	}},
	{name: "unread-persistent-fanout", step: "paged_out", load: func(f *flood, times int) {
		f.subscribers(1000*times, 1, 1, mqtttest.Persistent)
		f.publishEach(2000, 1, 1000, 1)
	}},
	{name: "unacknowledged", step: "paged_out", load: func(f *flood, times int) { unacknowledged(f, 100*times, 1) }},
	{name: "unacknowledged-qos2", step: "paged_out", load: func(f *flood, times int) { unacknowledged(f, 100*times, 2) }},
	{name: "unacknowledged-groups", restarts: true, load: func(f *flood, times int) {
		const groups = 300
		each(groups*times, 64, func(i int) {
			c := f.connect(f.subscribeAt, fmt.Sprint("flooded-", i), mqtttest.Persistent)
			if c.subscribe(1, fmt.Sprint("$share/", i%groups, "/flood/0")); c != nil {
				go func() { _, _ = io.Copy(io.Discard, c) }()
			}
		})
		f.publishEach(1024*times, 1, 1000, 1)
	}},
	{name: "backlogs", step: "closed", load: func(f *flood, times int) {
		clients := f.subscribers(1000*times, 1000*times, 1, mqtttest.Persistent)
		each(len(clients), 64, func(i int) { clients[i].leave() })
		f.publishEach(100*len(clients), len(clients), 2000, 1)
		each(len(clients), 64, func(i int) { f.connect(f.subscribeAt, fmt.Sprint("flooded-", i), mqtttest.Persistent) })
	}},
	{name: "retained-replays", step: "closed", load: func(f *flood, times int) {
		f.retain(5000, 8, 2000)
		each(1000*times, 64, func(i int) { f.connect(f.subscribeAt, fmt.Sprint("flooded-", i)).subscribe(1, "flood/#") })
	}},
	{name: "half-small-packets", step: "closed", load: func(f *flood, times int) { f.halfPackets(1000*times, 100_000, 30*time.Second) }},
	{name: "half-tls-packets", secure: true, step: "closed", load: func(f *flood, times int) { f.halfPackets(1000*times, 100_000, 30*time.Second) }},
	{name: "subscriptions", step: "refused", load: func(f *flood, times int) { manyFilters(f, 100*times, 10_000, "") }},
	{name: "long-filters", step: "refused", load: func(f *flood, times int) { manyFilters(f, 20*times, 160, strings.Repeat("x", 60_000)) }},
	{name: "wildcards", step: "refused", load: func(f *flood, times int) { manyFilters(f, 10*times, 10_000, strings.Repeat("/+", 120)) }},
	{name: "sessions", step: "refused", load: func(f *flood, times int) {
		each(30_000*times, 64, func(i int) {
			f.connect(f.subscribeAt, numbered(i, 100), mqtttest.Persistent).subscribe(1, numbered(i, 100)).leave()
		})
	}},
	{name: "wills", step: "refused", load: func(f *flood, times int) {
		will := mqtttest.Will("will", strings.Repeat("x", 65_000), 1)
		each(3000*times, 64, func(i int) {
			f.connect(f.subscribeAt, fmt.Sprint("flooded-", i), mqtttest.Persistent, will, mqtttest.WillDelay(3600)).drop()
		})
	}},
	{name: "aliases", step: "closed", load: func(f *flood, times int) {
		each(100*times, 8, func(i int) {
			c := f.connect(f.publishAt, fmt.Sprint("flooded-", i))
			for alias := range uint16(64) {
				c.write(v5.Encode(publishWith(numbered(i, 65_000), "", 0, packets.Properties{TopicAlias: new(alias + 1)})))
			}
		})
	}},
	{name: "half-bodies", step: "refused", load: func(f *flood, times int) {
		for _, call := range []string{"POST /publish?topic=t", "POST /soap"} {
			f.halfRequests(55*times, f.requestHead(call)+"Content-Length: 16000000\r\n\r\n", 15<<20)
		}
	}},
	{name: "half-headers", step: "refused", load: func(f *flood, times int) {
		f.halfRequests(1000*times, f.requestHead("GET /subscribe")+"Long: ", 200<<10)
	}},
	{name: "event-streams", step: "closed", load: func(f *flood, times int) {
		each(200*times, 64, func(int) {
			if c := f.dial(f.web); c.write([]byte(f.requestHead("GET /subscribe?filter=flood/0") + "\r\n")) {
				_, _ = c.in.ReadByte()
			}
		})
		f.publishEach(8, 1, 4<<20, 1)
	}},
	{name: "no-store", flags: []string{noStore}, step: "refused", load: func(f *flood, times int) {
		clients := f.subscribers(100, 100, 1, mqtttest.Persistent)
		each(len(clients)/2, 64, func(i int) { clients[i].leave() })
		f.publishEach(50_000*times, len(clients), 10_000, 1)
		f.retain(5000*times, 8, 100_000)
	}},
	{name: "large-messages", load: func(f *flood, times int) { largeMessages(f, 10*times, 15<<20) }},
	{name: "cluster-large-messages", inThrees: true, load: func(f *flood, times int) { largeMessages(f, 5*times, 8_000_000) }},
	{name: "cluster-unread", inThrees: true, step: "closed", load: func(f *flood, times int) {
		f.subscribers(1000*times, 1, 1)
		f.publishEach(59_000*times, 1, 64, 1)
	}},
	{name: "cluster-retained-names", inThrees: true, step: "refused", load: func(f *flood, times int) { f.retain(2100*times, 60_000, 1) }},
	{name: "cluster-long-filters", inThrees: true, step: "refused", load: func(f *flood, times int) {
		manyFilters(f, 20*times, 160, strings.Repeat("x", 60_000))
		f.subscribeAt = f.publishAt
		manyFilters(f, 20*times, 160, strings.Repeat("y", 60_000))
	}},
	{name: "cluster-no-store", inThrees: true, flags: []string{noStore, "--backup-mode=local"}, load: func(f *flood, times int) {
		clients := f.subscribers(100, 100, 1, mqtttest.Persistent)
		each(len(clients), 64, func(i int) { clients[i].leave() })
		f.publishEach(50_000*times, len(clients), 10_000, 1)
	}},
}

// largeMessages comes from clients that behave, and only ask for too much at once.
func largeMessages(f *flood, count, size int) {
	f.subscribers(1, 1, 1, mqtttest.Persistent)[0].leave()
	each(count, count, func(int) { f.publishEach(1, 1, size, 1) })
}

func unacknowledged(f *flood, count int, qos byte) {
	for _, c := range f.subscribers(count, count, qos, mqtttest.Persistent) {
		if c != nil {
			go func() { _, _ = io.Copy(io.Discard, c) }()
		}
	}
	f.publishEach(20*count, count, 100_000, qos)
}

func manyFilters(f *flood, clients, count int, suffix string) {
	each(clients, 4, func(client int) {
		filters := make([]string, count)
		for i := range filters {
			filters[i] = fmt.Sprint("flood/", client, "/", i, suffix)
		}
		f.connect(f.subscribeAt, fmt.Sprint(f.subscribeAt, client), mqtttest.Persistent).subscribe(1, filters...)
	})
}

// TestMemoryAtFullSize runs every case at its usual load and at ten times that, which takes many minutes.
func TestMemoryAtFullSize(t *testing.T) {
	mqtttest.OneProcess(t, "it measures its own processes")
	if os.Getenv("HEIRMQ_TEST_MEMORY") == "" {
		t.Skip("set HEIRMQ_TEST_MEMORY=1")
	}
	for _, c := range memoryCases {
		for _, times := range []int{1, 10} {
			t.Run(fmt.Sprint(c.name, "/x", times), func(t *testing.T) {
				run := c
				if times == 1 {
					run.step = ""
				}
				run.run(t, 512*config.MiB, times)
			})
		}
	}
}

func TestMemoryStaysWithinItsBound(t *testing.T) {
	mqtttest.OneProcess(t, "it measures its own processes")
	for _, c := range []memoryCase{
		{name: "unread", step: "closed", load: func(f *flood, _ int) {
			f.subscribers(400, 1, 0)
			f.publishEach(100, 1, 8000, 0)
		}},
		{name: "half packets", step: "slowed", load: func(f *flood, _ int) { f.halfPackets(40, 6<<20, time.Second) }},
		{name: "retained names", step: "refused", load: func(f *flood, _ int) { f.retain(600, 60_000, 1) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.run(t, 128*config.MiB, 1)
		})
	}
}

func (c memoryCase) serve(t *testing.T, limit config.Size) (nodes []*mqtttest.Server, f *flood) {
	f = new(flood)
	t.Cleanup(f.end)
	flags := append([]string{"--max-memory=" + limit.String(), mqtttest.WebFlag}, c.flags...)
	if c.secure {
		authority := mqtttest.NewAuthority(t)
		own := authority.Issue("broker")
		flags = append(flags, "--listen=mqtt://127.0.0.1:0", "--listen=mqtts://127.0.0.1:0", "--tls-cert="+own.CertFile, "--tls-key="+own.KeyFile)
		f.tls = authority.ClientTLS()
		f.tls.ServerName = "127.0.0.1"
	}
	if c.inThrees {
		nodes = mqtttest.ServeCluster(t, redistest.Start(t).URL(), 3, append(flags, "--lease=10s")...).Nodes
	} else {
		nodes = append(nodes, mqtttest.Serve(t, flags...))
	}
	first, last := nodes[0], nodes[len(nodes)-1]
	f.subscribeAt, f.publishAt, f.web = first.Listeners[len(first.Listeners)-1], last.Listeners[len(last.Listeners)-1], first.Web
	return nodes, f
}

// A patientClient can wait longer than others. A flood keeps the machine busy, and what is tested is
// that nothing is lost.
type patientClient struct {
	*mqtttest.Client
	in *bufio.Reader
}

type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c bufferedConn) Read(into []byte) (int, error) { return c.in.Read(into) }

func dialPatiently(t *testing.T, node *mqtttest.Server) patientClient {
	conn := mqtttest.Dial(t, node.Listeners[0], nil)
	in := bufio.NewReader(conn)
	return patientClient{mqtttest.NewClient(t, bufferedConn{conn, in}, v5), in}
}

// await waits for input. If none comes, the next call finds that out.
func (c patientClient) await() *mqtttest.Client {
	_ = c.Conn.SetReadDeadline(time.Now().Add(6 * mqtttest.Patience))
	_, _ = c.in.Peek(1)
	return c.Client
}

// awaitRelease returns the resident memory, once that is below a size.
func awaitRelease(t *testing.T, node *mqtttest.Server, below config.Size) (resident config.Size) {
	mqtttest.Eventually(t, "the memory to be given back", func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.PID()))
		mqtttest.Check(t, err)
		_, rest, _ := strings.Cut(string(status), "VmRSS:")
		_, err = fmt.Sscan(rest, &resident)
		mqtttest.Check(t, err)
		resident *= config.KiB
		return resident < below
	})
	return resident
}

func (c memoryCase) run(t *testing.T, limit config.Size, times int) {
	nodes, f := c.serve(t, limit)
	first, last := nodes[0], nodes[len(nodes)-1]
	var kept []mqtttest.Option
	if !c.inThrees || !slices.Contains(c.flags, noStore) { // such a node takes nothing from others for its persistent sessions
		kept = append(kept, mqtttest.Persistent)
	}
	subscriber, publisher := dialPatiently(t, first), dialPatiently(t, last)
	subscriber.Connect("healthy subscriber", kept...).Subscribe(1, "healthy")
	publisher.Connect("healthy publisher")

	flooded := make(chan struct{})
	go func() {
		defer close(flooded)
		c.load(f, times)
	}()
	logs := func(parts ...string) bool {
		return slices.ContainsFunc(nodes, func(node *mqtttest.Server) bool { return len(node.Stderr.Lines(parts...)) > 0 })
	}
	var longest time.Duration
	var endedAt time.Time
	begun, sent, pace := time.Now(), 0, time.NewTicker(5*time.Millisecond)
	defer pace.Stop()
	// The pair goes on until the flood is over and the step has been taken.
	for endedAt.IsZero() || c.step != "" && !logs("step="+c.step) && time.Since(endedAt) < mqtttest.Patience {
		select {
		case <-flooded:
			flooded, endedAt = nil, time.Now()
		case <-pace.C:
		}
		size := 100
		if sent++; sent%100 == 0 {
			size = 200_000
		}
		sentAt, payload := time.Now(), numbered(sent, size)
		if sent%4 == 0 {
			publisher.Send(&packets.Publish{Topic: "healthy", Payload: []byte(payload)})
		} else {
			publisher.Send(&packets.Publish{Topic: "healthy", Payload: []byte(payload), QoS: 1, PacketID: publisher.NextID()})
			expectSame(t, "the PUBACK", mqtttest.Expect[*packets.Puback](publisher.await()).ReasonCode, 0)
		}
		subscriber.await().Take("healthy", payload)
		longest = max(longest, time.Since(sentAt))
	}
	if c.step != "" && !logs("step="+c.step) {
		t.Errorf("the step %s was not taken", c.step)
	}

	// Another node may still be working through the flood.
	publisher.Send(&packets.Publish{Topic: "healthy", Payload: []byte("last")})
	subscriber.await().Take("healthy", "last")
	newcomer := first.Connect(v5, "newcomer").Subscribe(1, "new/+")
	publisher.Publish("new/1", "welcome", 1)
	newcomer.Take("new/1", "welcome")
	f.end()
	// The race detector takes several times the memory.
	info, _ := debug.ReadBuildInfo()
	raced := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	// This comes before the peak is read, since the end of so many connections is a load too.
	switch {
	case raced || c.inThrees:
	case c.step == "closed":
		t.Logf("down to %d MiB", awaitRelease(t, first, 48*config.MiB+limit/8)/config.MiB)
	case c.restarts: // the store is still busy with the windows that it has taken
		t.Logf("down to %d MiB", awaitRelease(t, first, limit/2)/config.MiB)
	}
	// This waits for the batch that the closed connections have filled.
	publisher.Send(&packets.Publish{Topic: "healthy", Payload: []byte("after"), QoS: 1, PacketID: publisher.NextID()})
	mqtttest.Expect[*packets.Puback](publisher.await())
	var peak config.Size
	for _, node := range nodes {
		peak = max(peak, peakResident(t, node.PID()))
	}
	if c.restarts {
		first.Kill()
		first.Restart()
		first.Connect(v5, "after the start").Publish("healthy", "again", 1)
		peak = max(peak, peakResident(t, first.PID()))
	}
	var steps []string
	for _, step := range []string{"paged_out", "slowed", "closed", "refused"} {
		if logs("step=" + step) {
			steps = append(steps, step)
		}
	}
	t.Logf("peak %d MiB in %.0f s; the pair's %d messages took up to %v; the flood had %d accepted, %d refused and %d unanswered; steps: %s",
		peak/config.MiB, time.Since(begun).Seconds(), sent, longest.Round(time.Millisecond),
		f.accepted.Load(), f.refused.Load(), f.unanswered.Load(), cmp.Or(strings.Join(steps, ", "), "none"))
	if f.unanswered.Load() > 0 {
		t.Error("a publisher was closed")
	}
	if peak > limit*5/4 && !raced {
		t.Errorf("the peak is over 1.25 times %v", limit)
	}
}
