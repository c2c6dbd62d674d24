package heirmq

import (
	"net"
	"os"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/config"
)

// forCluster returns nil for a broker that runs alone.
func (l *loaded) forCluster() *cluster.Options {
	cfg := &l.config
	if cfg.Cluster == "" {
		return nil
	}
	return &cluster.Options{
		URL: cfg.Cluster, Cluster: cfg.ClusterName, Name: l.node, Group: cfg.Group, Address: advertised(cfg.Listen),
		Lease: cfg.Lease, Channels: cfg.RedisChannels, GroupURL: cfg.GroupRedis, Notice: firstNotice(cfg),
	}
}

func firstNotice(cfg *Config) cluster.Notice {
	switch {
	case cfg.Durability == DurabilityMemory:
		return cluster.Notice{}
	case cfg.BackupMode == BackupModeLocal:
		return cluster.Notice{Capacity: int64(cfg.BackupCapacity)}
	}
	return cluster.Notice{Global: true, Wanted: cfg.Backups, Capacity: int64(cfg.BackupCapacity)}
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
