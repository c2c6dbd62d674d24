package soapweb

import (
	"testing"
	"time"
)

// SetIdleTime is for a test that is not parallel, before it starts a broker.
func SetIdleTime(t *testing.T, d time.Duration) {
	before := idleTime
	idleTime = d
	t.Cleanup(func() { idleTime = before })
}
