package workload

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"
)

// handOverPauses is the longest between an operator's requests, in units of [Options.Pause].
const handOverPauses = 20

// handOver is an operator who keeps handing a worker over, through any node. A clean worker is
// never released, since that would discard what its ended sessions have left.
func (w *Workload) handOver(ctx context.Context, worker *subscriber, random *rand.Rand) {
	for ; ctx.Err() == nil && w.Err() == nil; rest(ctx, random, retryWait+handOverPauses*w.options.Pause) {
		urls, method := w.options.API(), http.MethodPost
		if len(urls) == 0 {
			continue
		}
		if !worker.clean && random.IntN(2) == 0 {
			method = http.MethodDelete
		}
		switch status, answer := send(ctx, &w.http, method, urls[random.IntN(len(urls))]+"/api/v1/clients/"+worker.id+"/hand-over", nil); status {
		case 0, http.StatusOK, http.StatusNoContent, http.StatusNotFound, http.StatusConflict, http.StatusServiceUnavailable:
		default:
			w.fail("%s %s of the hand-over of %s was answered with %d %s", time.Now().Format(TimeFormat), method, worker.id, status, answer)
		}
	}
}
