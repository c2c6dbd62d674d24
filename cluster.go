package heirmq

import (
	"net"
	"os"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/store"
)

// replicated reports whether the node's commits go to backups.
func replicated(cfg *Config) bool {
	return cfg.Cluster != "" && cfg.Durability != DurabilityMemory && cfg.BackupMode == BackupModeGlobal && !cfg.VoteOnly()
}

func (l *loaded) forAgent() cluster.AgentOptions {
	cfg := &l.config
	settings := metadata.Settings{Name: l.node, Group: cfg.Group, Address: advertised(cfg.Listeners()), Lease: cfg.Lease, VoteOnly: cfg.VoteOnly()}
	if cfg.Durability != DurabilityMemory {
		settings.Capacity = int64(cfg.BackupCapacity)
	}
	if replicated(cfg) {
		settings.Backups, settings.MinCopies = cfg.Backups, cfg.MinCopies
	}
	return cluster.AgentOptions{URL: cfg.Cluster, GroupURL: cfg.GroupRedis, Cluster: cfg.ClusterName, Settings: settings, Expect: cfg.ExpectNodes}
}

// describeFolder tells an agent what is in its node's data folder.
func describeFolder(options *cluster.AgentOptions, own *store.Store, host *replica.Host) error {
	member, err := peering.CheckStore(own, options.Cluster)
	if options.File, options.Folder = own.ControlFile(options.Cluster), own.Identity(); err != nil || options.VoteOnly {
		return err
	}
	options.Home, options.Copies, options.Marks = own.Shard(), host.Copies(own.Shard()), host.Marks()
	if !member && len(options.Copies) == 1 {
		return nil
	}
	records, err := host.Records()
	for _, record := range records {
		options.Imports = append(options.Imports, record.Import(options.Backups))
	}
	return err
}

// advertised tells operators where a node's clients connect. Nodes never dial it.
func advertised(listeners []string) string {
	if len(listeners) == 0 {
		return ""
	}
	first, _ := config.ParseListener(listeners[0]) // The config has been validated.
	host, port, err := net.SplitHostPort(first.Address)
	if name, unnamed := os.Hostname(); err == nil && unnamed == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort(name, port)
	}
	return first.Address
}
