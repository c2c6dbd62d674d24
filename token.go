package heirmq

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/textfile"
)

// keepAdminToken gives settings the token in the data folder, if they need it: a broker
// that asks its clients for logins must not hand every local user the operators' API.
// It is no part of load, because a check of the settings touches no data folder.
func (b *Broker) keepAdminToken(settings *loaded) error {
	cfg := &settings.config
	if cfg.HTTP == HTTPOff || cfg.AdminTokenFile != "" || !settings.policy.Anywhere((*auth.Policy).ChecksLogins) {
		return nil
	}
	path, err := filepath.Abs(filepath.Join(cfg.Data, store.TokenName))
	if err != nil {
		return err
	}
	token, err := textfile.ReadToken(path)
	if errors.Is(err, fs.ErrNotExist) {
		token = rand.Text() + rand.Text()
		if err := writeSecret(path, token+"\n"); err != nil {
			return fmt.Errorf("cannot make the admin token that a login method calls for (%w); "+
				"let the broker write to its data folder, or set admin-token-file, or set http to off", err)
		}
	} else if err != nil {
		return fmt.Errorf("cannot read the admin token (%w); delete the file, and the broker makes a new one", err)
	}
	if token != b.loaded.Load().access.Token {
		b.log.Info("the operators' API needs the admin token, since a login method is set", "file", path)
	}
	settings.access.Token, settings.access.Generated = token, true
	return nil
}

// writeSecret makes a file that only its owner can read, and that is never seen half written.
func writeSecret(path, text string) error {
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o700); err != nil { // with durability memory no store has made it
		return err
	}
	file, err := os.CreateTemp(folder, "."+filepath.Base(path)+".*") // mode 0600
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	// This makes the new name survive a power cut, where folders can be synced.
	if opened, err := os.Open(folder); err == nil {
		_, _ = opened.Sync(), opened.Close()
	}
	return nil
}
