package heirmq_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/heirmq/heirmq"
)

func Example() {
	cfg := heirmq.DefaultConfig()
	cfg.Listen = []string{"mqtt://127.0.0.1:0"} // any free port
	cfg.HTTP = heirmq.HTTPOff
	cfg.Durability = heirmq.DurabilityMemory
	broker, err := heirmq.Start(cfg, heirmq.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	readings := make(chan heirmq.Message)
	subscription, err := broker.Subscribe(ctx, heirmq.Subscriber{
		Filters: []string{"sensors/#"},
		Handle:  func(m heirmq.Message) { readings <- m },
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := broker.Publish(ctx, heirmq.Message{Topic: "sensors/hall", Payload: []byte("21.5"), QoS: 1}); err != nil {
		log.Fatal(err)
	}
	m := <-readings
	fmt.Printf("%s is %s\n", m.Topic, m.Payload)

	subscription.Close()
	if err := broker.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: sensors/hall is 21.5
}
