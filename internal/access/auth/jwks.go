package auth

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	// keysRefreshInterval is how long a withdrawn key may still be trusted.
	keysRefreshInterval = 5 * time.Minute
	// minKeysFetchGap keeps forged tokens from becoming load on the issuer. After a
	// failure the gap is shorter, so that logins resume soon after an outage.
	minKeysFetchGap   = 10 * time.Second
	minKeysFailureGap = time.Second
	keysFetchTimeout  = 5 * time.Second
	// maxRemoteKeys bounds the work for a token that does not name its key.
	maxRemoteKeys = 256
)

// A webKeySet is one answer of a JWKS URL. It never changes.
type webKeySet struct {
	// byAlgorithm has the keys of each algorithm apart. Keys of different kinds may
	// share an id, and the library would look only at the first.
	byAlgorithm map[string]keyfunc.Keyfunc
	keys        []jwkset.JWKMarshal
	public      []jwt.VerificationKey // the same, parsed
	// generation is the same from one set to the next, unless a key has been withdrawn.
	generation []byte
}

func (s *webKeySet) hasAllOf(older *webKeySet) bool {
	return !slices.ContainsFunc(older.keys, func(old jwkset.JWKMarshal) bool {
		return !slices.ContainsFunc(s.keys, func(key jwkset.JWKMarshal) bool { return reflect.DeepEqual(key, old) })
	})
}

// remoteKeys follow a JWKS URL. While it cannot be fetched, the last keys stay.
//
// keyfunc could fetch them too, but would do so inside a lookup, on a hashing
// worker, and leave a goroutine that cannot be waited for.
type remoteKeys struct {
	endpoint *endpoint
	log      *slog.Logger
	changed  func()
	current  atomic.Pointer[webKeySet]

	// fetching has one worker, which owns the field below.
	fetching    *pool
	nextAttempt time.Time
	lastFailed  atomic.Bool
}

// startRemoteKeys does not wait for the issuer, which must not be able to hold up a
// start or a reload. Until it answers, the keys are those that the previous Policy had from it.
func (p *Policy) startRemoteKeys(settings Settings, log *slog.Logger) (*remoteKeys, error) {
	endpoint, err := newEndpoint(p.tasks.ctx, p.client, settings.JWKSURL, keysFetchTimeout)
	if err != nil {
		return nil, fmt.Errorf("JWKS: %w", err)
	}
	k := &remoteKeys{endpoint: endpoint, log: log, changed: settings.KeysChanged, fetching: newPool(p.tasks, 1)}
	k.current.Store(&webKeySet{generation: randomBytes(keySaltBytes)})
	if old := settings.Previous; old != nil && old.sources.keys[settings.JWKSURL] != nil {
		k.current.Store(old.sources.keys[settings.JWKSURL].current.Load())
	}
	p.unsettled.add()
	k.fetching.submit(&job{
		run: func() {
			defer p.unsettled.done()
			if k.refresh() {
				k.nextAttempt = time.Time{} // no token has caused this fetch
			}
		},
		refuse: func(packet.Reason) { p.unsettled.done() },
	})
	p.tasks.start(func() {
		for due := time.Now().Add(keysRefreshInterval); p.tasks.sleep(minKeysFetchGap); {
			if k.lastFailed.Load() || time.Now().After(due) {
				due = time.Now().Add(keysRefreshInterval)
				// If the queue is full, the logins in it refresh the keys.
				k.fetching.submit(&job{run: func() { k.refresh() }, refuse: func(packet.Reason) {}})
			}
		}
	})
	return k, nil
}

func (k *remoteKeys) lookup(token *jwt.Token) (any, error) {
	keys := k.current.Load().byAlgorithm[token.Method.Alg()]
	if keys == nil {
		return nil, errUnknownSigner
	}
	return keys.Keyfunc(token)
}

// refresh fetches the keys unless that was tried just now, and reports whether
// the last try worked.
func (k *remoteKeys) refresh() bool {
	if time.Now().Before(k.nextAttempt) {
		return !k.lastFailed.Load()
	}
	fresh, err := k.fetch()
	if failedBefore := k.lastFailed.Swap(err != nil); err != nil {
		k.nextAttempt = time.Now().Add(minKeysFailureGap)
		if !failedBefore && k.endpoint.ctx.Err() == nil {
			k.log.Warn("cannot fetch the JWKS; until it answers, only tokens signed by its last keys are accepted",
				"host", k.endpoint.host, "keys", len(k.current.Load().keys), "error", err)
		}
		return false
	}
	k.nextAttempt = time.Now().Add(minKeysFetchGap)
	k.install(fresh)
	return true
}

func (k *remoteKeys) install(fresh *webKeySet) {
	if len(fresh.keys) == 0 {
		k.log.Warn("the JWKS has no public key for signatures, so no token is accepted", "host", k.endpoint.host)
	}
	old := k.current.Load()
	kept := fresh.hasAllOf(old)
	if fresh.generation = old.generation; !kept {
		fresh.generation = randomBytes(keySaltBytes)
	}
	if k.current.Store(fresh); (!kept || len(fresh.keys) > len(old.keys)) && k.changed != nil {
		k.changed()
	}
}

func (k *remoteKeys) fetch() (*webKeySet, error) {
	status, body, err := k.endpoint.call(nil)
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("status %d", status)
	}
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(body, &set); err != nil || set.Keys == nil {
		return nil, errors.New("the answer is not a JSON Web Key Set")
	}
	if len(set.Keys) > maxRemoteKeys {
		return nil, fmt.Errorf("%d keys are over the limit of %d", len(set.Keys), maxRemoteKeys)
	}

	keys := map[string]keyfunc.Keyfunc{}
	fresh := &webKeySet{byAlgorithm: keys}
	for _, raw := range set.Keys {
		// RFC 7517, section 5: keys that are not understood are ignored.
		key, err := jwkset.NewJWKFromRawJSON(raw, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err != nil || key.Marshal().USE == jwkset.UseEnc || algorithmsOf(key.Key()) == nil {
			continue
		}
		fresh.keys, fresh.public = append(fresh.keys, key.Marshal()), append(fresh.public, key.Key())
		for _, algorithm := range algorithmsOf(key.Key()) {
			if keys[algorithm] == nil {
				if keys[algorithm], err = keyfunc.New(keyfunc.Options{Storage: jwkset.NewMemoryStorage()}); err != nil {
					return nil, err
				}
			}
			if err := keys[algorithm].Storage().KeyWrite(k.endpoint.ctx, key); err != nil {
				return nil, err
			}
		}
	}
	return fresh, nil
}
