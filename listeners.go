package heirmq

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/config"
)

// An entrance is a listener's settings, or the global ones, with their certificates read in.
type entrance struct {
	config.Effective
	tls *tlsconfig.Server // nil without a certificate
}

// forAuth gives listeners whose settings are equal the same ones, and so one Policy.
func (b *Broker) forAuth(l *loaded) auth.Settings {
	all := make([]*auth.Settings, len(l.entrances)) // nil for the global ones
	global := b.authOf(&l.entrances[0])
	seen := map[string]int{}
	for i := 1; i < len(l.entrances); i++ {
		e := &l.entrances[i]
		if first := slices.IndexFunc(l.entrances, e.equal); first == i {
			all[i] = new(b.authOf(e))
		} else {
			all[i] = all[first]
		}
		url := e.Listener.String()
		seen[url]++ // only port 0 can be there twice
		global.Listeners = append(global.Listeners, auth.ListenerSettings{
			URL: url, Place: fmt.Sprintln(l.node, url, seen[url]), Port: e.Listener.Port(), Scheme: e.Listener.Scheme,
			Options: e.Listener.RightsOptions(), Settings: all[i],
		})
	}
	if old := b.loaded.Load(); old != nil {
		global.Previous = old.policy
	}
	return global
}

func (e *entrance) equal(other entrance) bool { return reflect.DeepEqual(&e.Config, &other.Config) }
