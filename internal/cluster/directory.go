package cluster

import (
	"context"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/directory"
)

const usingDirectory task = "using the directory of client ids"

// A DirectoryLink carries an incarnation's requests to the directory in Redis. One goroutine may use it.
type DirectoryLink struct {
	node      *Node
	directory *backplane.Directory
}

// DirectoryPartitions is what [directory.New] needs.
func (n *Node) DirectoryPartitions() int { return n.directoryRedis.DirectoryPartitions() }

// Directory returns the link of an incarnation that has begun.
func (n *Node) Directory() *DirectoryLink {
	self := n.View().Self
	return &DirectoryLink{node: n, directory: n.directoryRedis.Directory(directory.Member{Shard: self.Shard, Incarnation: self.Incarnation})}
}

// Exchange returns nil if it fails. The View then says why.
func (l *DirectoryLink) Exchange(ctx context.Context, requests []directory.Request) []directory.Reply {
	replies, err := l.directory.Exchange(ctx, requests)
	if ctx.Err() == nil && l.node.ctx.Err() == nil {
		l.node.health.report(usingDirectory, err)
	}
	return replies
}

// Close withdraws the last failure.
func (l *DirectoryLink) Close() { l.node.health.report(usingDirectory, nil) }
