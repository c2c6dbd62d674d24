package tlsconfig_test

import (
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestDigestsFollowWhoIsAccepted(t *testing.T) {
	of := func(server *tlsconfig.Server) agreement.Digests {
		digests := make(agreement.Digests)
		server.AddDigests(digests)
		return digests
	}
	root, soon := mqtttest.NewAuthority(t), time.Now().Add(time.Hour)
	stolen, lost, own := root.Issue("stolen"), root.Issue("lost"), root.Issue("node")
	other, err := tlsconfig.Load(tlsconfig.Settings{CertFile: own.CertFile, KeyFile: own.KeyFile, ClientCAFile: root.CertFile}, slog.New(slog.DiscardHandler))
	mqtttest.Check(t, err)
	plain, revoking := of(trusting(t, root, "")), of(trusting(t, root, root.Revoke(soon, stolen, lost)))
	for name, c := range map[string]struct {
		one, other agreement.Digests
		same       bool
	}{
		"a certificate of its own": {plain, of(other), true},
		"another authority":        {plain, of(trusting(t, mqtttest.NewAuthority(t), "")), false},
		"a list issued anew":       {revoking, of(trusting(t, root, root.Revoke(soon.Add(time.Hour), lost, stolen))), true},
		"a shorter list":           {revoking, of(trusting(t, root, root.Revoke(soon, stolen))), false},
	} {
		if maps.Equal(c.one, c.other) != c.same {
			t.Errorf("%s: got %v and %v", name, c.one, c.other)
		}
	}
}
