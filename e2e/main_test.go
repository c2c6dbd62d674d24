// Package e2e tests the whole broker through its sockets.
package e2e

import (
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestMain(m *testing.M) { mqtttest.Main(m) }
