package watch

import (
	"strings"
	"sync"

	"github.com/heirmq/heirmq/internal/api"
)

// A sampler keeps each topic's latest message, from one take to the next.
type sampler struct {
	mu     sync.Mutex
	sample api.Sample
	places map[string]int // of the topics in sample.Items
}

// add keeps none of its arguments' memory.
func (s *sampler) add(topic string, payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, known := s.places[topic]
	if !known {
		if place = len(s.sample.Items); place == api.MaxSampleTopics {
			s.sample.Omitted++
			return
		}
		if s.places == nil {
			s.places = make(map[string]int)
		}
		topic = strings.Clone(topic)
		s.places[topic], s.sample.Items = place, append(s.sample.Items, api.Latest{Topic: topic, Payload: []byte{}})
	}
	latest := &s.sample.Items[place]
	latest.Payload = append(latest.Payload[:0], payload[:min(len(payload), api.MaxPayloadBytes)]...)
	latest.Size = len(payload)
	latest.Count++
}

// take returns what there is to report, and forgets it.
func (s *sampler) take() (sample api.Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sample, s.sample = s.sample, api.Sample{}
	clear(s.places)
	return sample
}
