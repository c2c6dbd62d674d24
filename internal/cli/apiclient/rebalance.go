package apiclient

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

// Rebalance evens out the nodes' connections, and calls each with every report. It goes on only until
// ctx ends, or the broker has been silent for the client's timeout. It returns the last report.
func (c *Client) Rebalance(ctx context.Context, request api.RebalanceRequest, each func(api.Rebalance) error) (last api.Rebalance, err error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return last, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.open(ctx, http.MethodPost, "cluster/rebalance", bytes.NewReader(encoded))
	if err != nil {
		return last, err
	}
	defer func() { _ = stream.Close() }()

	// Reports come a second apart, whatever the timeout.
	patience := c.timeout + time.Second
	silence := time.AfterFunc(patience, func() { cancel(fmt.Errorf("the broker at %s has said nothing for %s", c.server, c.timeout)) })
	defer silence.Stop()
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() && lines.Err() == nil {
		var report api.Rebalance
		if json.Unmarshal(lines.Bytes(), &report) != nil || report.State == "" {
			return last, c.foreign("something other than a rebalance")
		}
		last = report
		silence.Reset(patience)
		if err := each(report); err != nil {
			return last, err
		}
	}
	// The answer ends once the nodes are free for another rebalance.
	if last.State == "" || last.State == api.RebalanceRunning || last.State == api.RebalancePlanned && !request.DryRun {
		return last, cmp.Or(context.Cause(ctx), fmt.Errorf("the connection to the broker at %s was lost, which stops the rebalance", c.server))
	}
	return last, nil
}
