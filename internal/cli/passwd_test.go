package cli

import (
	"path/filepath"
	"testing"
)

func TestPasswdSaysWhenABrokerWillNotPickUpItsChange(t *testing.T) {
	t.Parallel()
	o, path := operator{t: t}, filepath.Join(t.TempDir(), "passwords")
	o.piping("secret\n").run("passwd", path, "ann")
	o.piping("secret\n").run("passwd", path, "bob")
	o.run("passwd", path, "ann", "--delete").shows("picks up the change")
	o.run("passwd", path, "bob", "--delete").shows("only on heirmq reload")
}
