package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const fleetSize = 1000

// A fleetLoad has every sensor publish numbered QoS 1 messages, round after
// round, at most two rounds ahead of the workers.
type fleetLoad struct {
	sensors []*mqtttest.Client
	credit  chan struct{}
	rounds  int // sent; read it after run has returned
}

// run finishes its round, without waiting for credit, once ctx ends.
func (l *fleetLoad) run(ctx context.Context, t *testing.T) {
	for ; ctx.Err() == nil; l.rounds++ {
		for _, sensor := range l.sensors {
			select {
			case <-l.credit:
			case <-ctx.Done():
			}
			reading := &packets.Publish{Topic: "sensors/" + sensor.ID, Payload: []byte(strconv.Itoa(l.rounds)), QoS: 1, PacketID: uint16(l.rounds + 1)}
			// The deadline of its CONNECT may have passed on a busy machine.
			_ = sensor.Conn.SetWriteDeadline(time.Now().Add(mqtttest.Patience))
			if _, err := sensor.Conn.Write(sensor.Version.Encode(reading)); err != nil {
				t.Errorf("sensor %s: %v", sensor.ID, err)
				return
			}
		}
	}
}

func TestAThirdWorkerIsAddedUnderLoadByTagsAlone(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V311)
	table := `{"w1":{"line":"0..499"},"w2":{"line":"500..999"}`
	load := &fleetLoad{credit: make(chan struct{}, 3*fleetSize)}
	for line := range fleetSize {
		table += fmt.Sprintf(`,"%d":{"line":%[1]d}`, line)
		load.sensors = append(load.sensors, s.client(strconv.Itoa(line)))
		load.credit <- struct{}{}
		load.credit <- struct{}{}
	}
	s.editTags(table + "}")
	var workers []*mqtttest.Client
	for i, version := range []mqtttest.Version{mqtttest.V311, mqtttest.V5, mqtttest.V5} {
		workers = append(workers, s.Connect(version, fmt.Sprint("w", i+1), mqtttest.Persistent).Subscribe(1, "$tag/line/sensors/#"))
	}

	// takers has, for each sensor and round, the number of the worker that got the message.
	takers, taken := map[[2]int]int{}, 0
	takeUntil := func(total int) {
		mqtttest.Eventually(t, fmt.Sprint(total, " messages"), func() bool {
			for i, worker := range workers {
				for _, m := range arrivedMessages(t, worker) {
					line, _ := strconv.Atoi(strings.TrimPrefix(m.Topic, "sensors/"))
					round, _ := strconv.Atoi(m.Text())
					if other := takers[[2]int{line, round}]; other != 0 {
						t.Fatalf("w%d and %s both got %v", other, worker.ID, m)
					}
					takers[[2]int{line, round}] = i + 1
					taken++
					worker.Ack(m)
					load.credit <- struct{}{}
				}
			}
			return taken >= total
		})
	}

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	running.Go(func() { load.run(ctx, t) })
	for line := range fleetSize {
		for takers[[2]int{line, 1}] == 0 {
			takeUntil(taken + 1)
		}
	}
	takenBefore := taken
	callAPI(t, &s.Endpoints, http.MethodPost, "tags", `{"w1":{"line":"0..332"},"w3":{"line":"333..666"},"w2":{"line":"667..999"}}`)
	takeUntil(takenBefore + 4*fleetSize)
	stop()
	running.Wait()
	for _, sensor := range load.sensors {
		for range load.rounds {
			mqtttest.Expect[*packets.Puback](sensor)
		}
	}
	takeUntil(load.rounds * fleetSize)

	for line := range fleetSize {
		before, after := 1+line/500, 1+line/500
		if line >= 333 && line <= 666 {
			after = 3
		}
		var history string
		for round := range load.rounds {
			history += strconv.Itoa(takers[[2]int{line, round}])
		}
		first, last := strconv.Itoa(before), strconv.Itoa(after)
		if history[:1] != first || !strings.HasSuffix(history, last) || strings.TrimRight(strings.TrimLeft(history, first), last) != "" {
			t.Fatalf("the messages of sensor %d went to the workers %s; want %s, and then %s", line, history, first, last)
		}
	}
	if misses := s.tagMisses(); misses > 0 {
		t.Errorf("%d messages reached no worker", misses)
	}
}
