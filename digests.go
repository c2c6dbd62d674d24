package heirmq

import (
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/access/auth"
)

// digestFiles stands for the access files in what a node tells the others. A broker that runs alone needs none.
//
// A session finds its listener on another node by the port or by the options. So a listener's
// files are listed under its port, and each of its own also under the option that names it.
func (l *loaded) digestFiles() agreement.Files {
	if l.config.Cluster == "" {
		return nil
	}
	byPolicy, byName := make(map[*auth.Policy]agreement.Digests), make(map[string][]agreement.Digests)
	for i, e := range l.entrances {
		policy := l.policy.On(&auth.Channel{Listener: uint32(i)})
		if byPolicy[policy] == nil {
			byPolicy[policy] = make(agreement.Digests)
			policy.AddDigests(byPolicy[policy])
		}
		digests, name := maps.Clone(byPolicy[policy]), ""
		if e.tls.AddDigests(digests); i > 0 {
			name = e.Listener.Port()
		}
		byName[name] = append(byName[name], digests)
		for _, option := range e.Listener.Options {
			if option.Value != "" && slices.Contains(agreement.Settings(), option.Name) {
				name := "?" + option.Name + "=" + option.Value
				byName[name] = []agreement.Digests{{option.Name: digests[option.Name]}}
			}
		}
	}
	files := make(agreement.Files)
	for name, all := range byName {
		files[name] = agreement.Join(all)
	}
	return files
}
