package heirmq

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/operate/admin"
	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/textfile"
)

// loadAccess reads the tokens in the files that the settings name.
func loadAccess(cfg *Config) (access admin.Access, err error) {
	access.PlainTokens, access.VoteOnly = cfg.HTTPAllowPlainTokens, cfg.VoteOnly()
	if cfg.AdminTokenFile != "" {
		if access.Token, err = textfile.ReadToken(cfg.AdminTokenFile); err != nil {
			return access, err
		}
	}
	if cfg.MetricsTokenFile != "" {
		access.MetricsToken, err = textfile.ReadToken(cfg.MetricsTokenFile)
	}
	return access, cmp.Or(err, checkTokensDiffer(access.Token, access.MetricsToken))
}

func checkTokensDiffer(adminToken, metricsToken string) error {
	if metricsToken != "" && metricsToken == adminToken {
		return errors.New("metrics-token-file holds the admin token; give it a token of its own")
	}
	return nil
}

// keepAdminToken gives settings the token in the data folder, if they need it: a broker
// that asks its clients for logins must not hand every local user the operators' API.
// It is no part of load, because a check of the settings touches no data folder.
func (b *Broker) keepAdminToken(settings *loaded) error {
	cfg := &settings.config
	if cfg.HTTP == HTTPOff || cfg.AdminTokenFile != "" {
		return nil
	}
	path, err := filepath.Abs(filepath.Join(cfg.Data, store.TokenName))
	if err != nil {
		return err
	}
	token, err := textfile.ReadToken(path)
	if err := checkTokensDiffer(token, settings.access.MetricsToken); err != nil {
		return err
	}
	if !settings.policy.Anywhere((*auth.Policy).ChecksLogins) {
		// One that is left from a time with logins goes on working, for the scripts that send it.
		settings.access.Token, settings.access.Open = token, true
		return nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		token = rand.Text() + rand.Text()
		if err := textfile.WriteSecret(path, token+"\n"); err != nil {
			return fmt.Errorf("cannot make the admin token that a login method calls for (%w); "+
				"let the broker write to its data folder, or set admin-token-file, or set http to off", err)
		}
	} else if err != nil {
		return fmt.Errorf("cannot read the admin token (%w); delete the file, and the broker makes a new one", err)
	}
	if was := b.loaded.Load().access; token != was.Token || was.Open {
		b.log.Info("the operators' API needs the admin token, since a login method is set", "file", path)
	}
	settings.access.Token, settings.access.Generated = token, true
	return nil
}
