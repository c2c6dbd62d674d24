//go:build !unix

package redistest

import (
	"errors"
	"os"
)

func freeze(*os.Process, bool) error { return errors.ErrUnsupported }
