//go:build !linux

package transport

import (
	"errors"

	"github.com/heirmq/heirmq/internal/broker"
)

// Without epoll there are no loops, and every connection is a stream.
type loops struct{}

func startLoops() (*loops, error) { return nil, nil }

func (*loops) adopt(*broker.Broker, arrival) error { return errors.ErrUnsupported }

func (*loops) stop() {}
