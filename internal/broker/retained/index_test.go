package retained

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// stored is a store that checks what it is told it holds.
type stored struct {
	t        *testing.T
	messages map[string]*message.Message
}

func (s stored) PutRetained(m *message.Message, replacedSize int64) {
	s.DeleteRetained(m.Topic, replacedSize)
	s.messages[m.Topic] = m
}

func (s stored) DeleteRetained(name string, replacedSize int64) {
	var size int64
	if m := s.messages[name]; m != nil {
		size = m.Size()
	}
	if size != replacedSize {
		s.t.Fatalf("%q: told of %d stored bytes, not %d", name, replacedSize, size)
	}
	delete(s.messages, name)
}

func scanAll(x *Index, filter string, maxBytes int64) (names []string, scans int) {
	for from, more := "", true; more; more = from != "" {
		var items []Item
		items, from = x.Scan(filter, from, maxBytes)
		for _, item := range items {
			names = append(names, item.Topic)
		}
		scans++
	}
	return names, scans
}

func TestIndexAgainstMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(levels ...string) string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = levels[random.IntN(len(levels))]
		}
		return strings.Join(parts, "/")
	}
	x, model := NewIndex(true), make(map[string]*message.Message)
	disk := stored{t, make(map[string]*message.Message)}
	for now := message.Time(1); now < 5000; now++ {
		name := draw("a", "a-b", "b", "$c")
		switch random.IntN(8) {
		case 0:
			if _, had := model[name]; x.Delete(name) != had {
				t.Fatalf("Delete(%q) did not report %v", name, had)
			}
			delete(model, name)
		case 1:
			if x.Save(disk); !maps.Equal(disk.messages, model) {
				t.Fatalf("the store has %v, want %v", disk.messages, model)
			}
		case 2:
			before := len(model)
			maps.DeleteFunc(model, func(_ string, m *message.Message) bool { return m.Expires.Passed(now) })
			if count, next := x.Expire(now, before+1); count != before-len(model) || next.Passed(now) {
				t.Fatalf("Expire freed %d of %d, with the next at %d", count, before-len(model), next-now)
			}
		case 3:
			filter := draw("a", "b", "+", "$c") + []string{"", "/#"}[random.IntN(2)]
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(name string) bool { return !topic.Match(filter, name) })
			if got, _ := scanAll(x, filter, 1+random.Int64N(500)); !slices.Equal(got, want) {
				t.Fatalf("%s matches %q, want %q", filter, got, want)
			}
		default:
			model[name] = &message.Message{Topic: name, Payload: make([]byte, 1+random.IntN(50))}
			if random.IntN(2) == 0 {
				model[name].Expires = now + message.Time(random.IntN(100))
			}
			x.Set(model[name])
		}
		if _, replaces := model[name]; x.HasRoom(name, len(model)) != replaces {
			t.Fatalf("a full index has room for %q: %v", name, !replaces)
		}
	}
}

func TestScanIsBoundedAndSkips(t *testing.T) {
	const devices = 10 * scanSteps
	x := NewIndex(false)
	for i := range devices {
		x.Set(&message.Message{Topic: fmt.Sprintf("site/%d/state", i)})
	}
	if names, scans := scanAll(x, "+/+/config", 1<<30); len(names) != 0 || scans < devices/scanSteps {
		t.Errorf("a search through everything found %d in %d scans", len(names), scans)
	}
	if names, scans := scanAll(x, "+/9999/state", 1<<30); len(names) != 1 || scans != 1 {
		t.Errorf("a search for one device found %d in %d scans", len(names), scans)
	}
}
