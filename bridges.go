package heirmq

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/heirmq/heirmq/internal/access/allowlist"
	"github.com/heirmq/heirmq/internal/connector/bridge"
	"github.com/heirmq/heirmq/internal/store"
)

func (b *Broker) bridges() *bridge.Bridges { return b.engine.Load().bridges }

func (b *Broker) bridgeSettings() *bridge.Settings { return &b.loaded.Load().bridges }

func forBridges(cfg *Config) (bridge.Settings, error) {
	for _, d := range cfg.Bridges {
		if err := bridge.CheckCredentials(&d); err != nil {
			return bridge.Settings{}, fmt.Errorf("bridge %q: %w", d.ID, err)
		}
	}
	allowed, err := allowlist.Connectors.Parse(cfg.ConnectorAllowURLs)
	return bridge.Settings{InFile: cfg.Bridges, Allowed: allowed, Volatile: cfg.Durability == DurabilityMemory && cfg.Cluster == ""}, err
}

// siteOf names a broker that runs alone, for the brokers that it is bridged to. Two sites of one name
// would drop each other's messages as having looped, and sites are often made from one disk image. So
// the name also rests on the machine. If it changes, a message may come round a ring once.
func siteOf(folder *store.Store, l *loaded) string {
	parts := []string{rand.Text()}
	if folder != nil {
		path, _ := filepath.Abs(l.config.Data)
		parts = []string{fmt.Sprint(folder.Shard()), path, l.node}
	}
	interfaces, _ := net.Interfaces() // without them the rest has to do
	for _, i := range interfaces {
		const madeUp = 0x02 // by software, and so another at each boot
		if len(i.HardwareAddr) > 0 && i.HardwareAddr[0]&madeUp == 0 {
			parts = append(parts, i.HardwareAddr.String())
		}
	}
	slices.Sort(parts)
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}
