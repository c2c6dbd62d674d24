package backplane

import (
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"encoding/json"
	"fmt"
	"time"

	"github.com/valkey-io/valkey-go"
)

//go:embed presence.lua
var presenceSource string

// The table is small, so it may be written in a full Redis.
var presenceScript = valkey.NewLuaScript("#!lua flags=allow-oom\n" + presenceSource)

// A Visit is one atomic use of the table of nodes. Its numbers are text, since Lua would round them.
type Visit struct {
	// Node's Presence is written, unless that is empty.
	Node     uint64 `json:"node,string"`
	Presence string `json:"presence"`
	// Name and Lease, in milliseconds, go into the note of the format.
	Name  string `json:"name"`
	Lease int64  `json:"lease"`
	// Node wins Round if this is the Server, and nobody has won that round or a later one.
	Server string `json:"server"`
	Round  uint64 `json:"round,string"`
	// Forget has the nodes whose presence is deleted.
	Forget []string `json:"forget,omitempty"`
	// Known, unless nil, is the Server of the last visit. If it is still that one, and has the
	// node's earlier presence, the table is not read.
	Known *string `json:"known,omitempty"`
}

// A Table is the nodes' presence after a Visit.
type Table struct {
	// Micros is the time on Redis's clock.
	Micros int64 `json:"micros,string"`
	Nodes  []struct {
		Presence string `json:"presence"`
		Written  int64  `json:"written,string"`
	} `json:"nodes"`
	// Server is the run id, the replication id and a token in the data, or empty if Redis will not tell.
	Server string `json:"server"`
	Round  uint64 `json:"round,string"`
	Winner uint64 `json:"winner,string"`
	// Brief is set if the table was not read. Then there are no Nodes, and no Round.
	Brief bool `json:"brief"`
	// Foreign is set, and nothing else, while a node with another format uses the cluster's name.
	Foreign *FormatNote `json:"foreign"`
}

// A FormatNote names the node that was last present. Every format keeps it as it is.
type FormatNote struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// Renewed is in milliseconds on Redis's clock.
	Renewed int64 `json:"renewed"`
}

// Visit carries out a visit.
func (c *Client) Visit(ctx context.Context, visit Visit) (table Table, err error) {
	argument, err := json.Marshal(visit)
	if err != nil {
		return table, err
	}
	keys := []string{fmt.Sprintf("heirmq:{%s}:v%d:nodes", c.name, tablesFormat), fmt.Sprintf("heirmq:{%s}:format", c.name)}
	result, err := c.run(ctx, presenceScript, keys, []string{string(argument), fmt.Sprint(Format), rand.Text()})
	if err == nil && result.DecodeJSON(&table) != nil {
		err = errReply
	}
	return table, err
}

// Age is how long before the visit something was written.
func (t *Table) Age(written int64) time.Duration {
	return time.Duration(t.Micros-written) * time.Microsecond
}
