package alias

import (
	"errors"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func TestAnIncomingAliasMeansItsLatestTopic(t *testing.T) {
	table := Table{MaxIn: 2}
	for _, step := range []struct {
		alias       uint16
		topic, want string
		reason      packet.Reason
	}{
		{2, "a", "a", packet.Success},
		{2, "", "a", packet.Success},
		{2, "b", "b", packet.Success},
		{2, "", "b", packet.Success},
		{1, "", "", packet.ProtocolError},
		{3, "c", "c", packet.TopicAliasInvalid},
	} {
		p, reason := packet.Publish{Topic: step.topic, Alias: step.alias}, packet.Success
		if fault, failed := errors.AsType[*packet.Error](table.Resolve(&p)); failed {
			reason = fault.Reason
		}
		if p.Topic != step.want || reason != step.reason {
			t.Errorf("%+v gave %q, %v", step, p.Topic, reason)
		}
	}
}

func TestTheFirstShortTopicsKeepTheirOutgoingAliases(t *testing.T) {
	table, long := Table{MaxOut: 2}, strings.Repeat("x", maxAliasedBytes+1)
	for i, step := range []struct {
		topic, want string
		alias       uint16
	}{{long, long, 0}, {"a", "a", 1}, {"b", "b", 2}, {"c", "c", 0}, {"a", "", 1}, {"c", "c", 0}} {
		p := packet.Publish{Topic: step.topic}
		if table.Shorten(&p); p.Topic != step.want || p.Alias != step.alias {
			t.Errorf("step %d gave %q with alias %d", i, p.Topic, p.Alias)
		}
	}
}
