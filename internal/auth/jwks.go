package auth

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq/internal/packet"
)

const (
	// keysRefreshInterval is how long a withdrawn key may still be trusted.
	keysRefreshInterval = 5 * time.Minute
	// minKeysFetchGap keeps forged tokens from becoming load on the issuer.
	minKeysFetchGap  = 10 * time.Second
	keysFetchTimeout = 5 * time.Second
	// maxRemoteKeys bounds the work for a token that does not name its key.
	maxRemoteKeys = 256
)

// remoteKeys follow a JWKS URL. While it cannot be fetched, the last keys stay.
//
// keyfunc could fetch them too, but would do so inside a lookup, on a hashing
// worker, and leave a goroutine that cannot be waited for.
type remoteKeys struct {
	endpoint *endpoint
	log      *slog.Logger
	// current has the keys of each algorithm apart. Keys of different kinds may
	// share an id, and the library would look only at the first.
	current atomic.Pointer[map[string]keyfunc.Keyfunc]

	// fetching has one worker, which owns the fields below.
	fetching    *pool
	lastAttempt time.Time
	lastFailed  bool
}

func startRemoteKeys(url string, client *http.Client, tasks *tasks, log *slog.Logger) (*remoteKeys, error) {
	endpoint, err := newEndpoint(tasks.ctx, client, url, keysFetchTimeout)
	if err != nil {
		return nil, fmt.Errorf("JWKS: %w", err)
	}
	k := &remoteKeys{endpoint: endpoint, log: log, fetching: newPool(tasks, 1)}
	if err := k.fetch(); err != nil {
		return nil, fmt.Errorf("JWKS at %s: %w", endpoint.host, err)
	}
	tasks.start(func() {
		for tasks.sleep(keysRefreshInterval) {
			// If the queue is full, the logins in it refresh the keys.
			k.fetching.submit(&job{run: func() { k.refresh() }, refuse: func(packet.Reason) {}})
		}
	})
	return k, nil
}

func (k *remoteKeys) lookup(token *jwt.Token) (any, error) {
	keys := (*k.current.Load())[token.Method.Alg()]
	if keys == nil {
		return nil, errUnknownSigner
	}
	return keys.Keyfunc(token)
}

// refresh fetches the keys unless that was tried just now, and reports whether
// the last try worked.
func (k *remoteKeys) refresh() bool {
	if time.Since(k.lastAttempt) >= minKeysFetchGap {
		err := k.fetch()
		k.lastAttempt, k.lastFailed = time.Now(), err != nil
		if err != nil && k.endpoint.ctx.Err() == nil {
			k.log.Warn("cannot refresh the JWKS; keeping its last keys", "host", k.endpoint.host, "error", err)
		}
	}
	return !k.lastFailed
}

func (k *remoteKeys) fetch() error {
	status, body, err := k.endpoint.call(nil)
	if err != nil {
		return err
	}
	if status != http.StatusOK {
		return fmt.Errorf("status %d", status)
	}
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(body, &set); err != nil {
		return errors.New("the answer is not a JSON Web Key Set")
	}
	if len(set.Keys) > maxRemoteKeys {
		return fmt.Errorf("%d keys are over the limit of %d", len(set.Keys), maxRemoteKeys)
	}

	keys := map[string]keyfunc.Keyfunc{}
	for _, raw := range set.Keys {
		// RFC 7517, section 5: keys that are not understood are ignored.
		key, err := jwkset.NewJWKFromRawJSON(raw, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err != nil || key.Marshal().USE == jwkset.UseEnc {
			continue
		}
		for _, algorithm := range algorithmsOf(key.Key()) {
			if keys[algorithm] == nil {
				if keys[algorithm], err = keyfunc.New(keyfunc.Options{Storage: jwkset.NewMemoryStorage()}); err != nil {
					return err
				}
			}
			if err := keys[algorithm].Storage().KeyWrite(k.endpoint.ctx, key); err != nil {
				return err
			}
		}
	}
	if len(keys) == 0 {
		return errors.New("the set has no public key for signatures")
	}
	k.current.Store(&keys)
	return nil
}
