//go:build !unix

package freeze

import (
	"errors"
	"os"
)

// Stop needs Unix signals.
func Stop(*os.Process) error { return errors.ErrUnsupported }

// Resume needs Unix signals.
func Resume(*os.Process) error { return errors.ErrUnsupported }
