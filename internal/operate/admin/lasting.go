package admin

import (
	"context"
	"net/http"
	"time"
)

// recheckInterval is how soon a call that is sending nothing ends with its token. One that
// sends is judged before each write.
const recheckInterval = 250 * time.Millisecond

// whileAdmitted cuts a handler short once its caller would be refused. A watch, a trace or a
// backup would otherwise outlast its token. A change that has been read is not cut short,
// since it may be the very one that ends its token.
func whileAdmitted(handle handler) handler {
	return func(c *call) error {
		ctx, cancel := context.WithCancel(c.Context())
		defer cancel()
		c.Request, c.lasting = c.WithContext(ctx), true

		var refusal error
		watched := make(chan struct{})
		go func() {
			defer close(watched)
			for ; refusal == nil; refusal = c.recheck() {
				select {
				case <-ctx.Done():
					return
				case <-time.After(recheckInterval):
				}
			}
			cancel()
			// The handler may be waiting for a slow peer, in either direction.
			control := http.NewResponseController(c.out)
			_, _ = control.SetReadDeadline(time.Now()), control.SetWriteDeadline(time.Now())
		}()
		err := handle(c)
		cancel()
		<-watched
		if refusal == nil && c.begun { // A handler may take a failed write for its reader's leaving.
			refusal = c.recheck()
		}
		if c.lasting = false; refusal != nil {
			return refusal
		}
		return err
	}
}
