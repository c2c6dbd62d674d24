package auth

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/textfile"
)

const (
	defaultHookTimeout = 5 * time.Second
	defaultHookTTL     = time.Minute
	// failureMemory is how long a failure stands in for the hook's answer.
	failureMemory = time.Second

	maxHookRequests     = 32
	maxCachedAnswers    = 131_072
	hookWarningInterval = 10 * time.Second
	keySaltBytes        = 16
)

// A hookKey stands for a question. Being a salted digest, it keeps passwords and
// long topics out of the cache.
type hookKey [sha256.Size]byte

// An answer's reason is Success, NotAuthorized, ServerUnavailable or ServerBusy.
type answer struct {
	reason packet.Reason
	until  time.Time
}

// A hook is an HTTP service that answers yes or no. Yes is status 200 with
// {"allow":true}; no is 200 with {"allow":false}, or 403. All else is a failure,
// so that a wrong URL that answers 200 to anything lets nobody in.
type hook struct {
	name     string
	endpoint *endpoint
	ttl      time.Duration
	salt     []byte
	requests *pool
	log      *slog.Logger
	warnings *rate.Limiter
	// maxWaiters bounds the callers that share a request. It is zero where the
	// callers are sessions, which are bounded already and cannot be turned away.
	maxWaiters int

	mu      sync.Mutex
	answers *simplelru.LRU[hookKey, answer]
	waiters map[hookKey][]func(packet.Reason)
}

func newHook(name, url string, settings Settings, client *http.Client, tasks *tasks, log *slog.Logger) (*hook, error) {
	endpoint, err := newEndpoint(tasks.ctx, client, url, cmp.Or(settings.HookTimeout, defaultHookTimeout))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if settings.HookTokenFile != "" {
		if endpoint.token, err = textfile.ReadToken(settings.HookTokenFile); err != nil {
			return nil, err
		}
	}
	answers, err := simplelru.NewLRU[hookKey, answer](maxCachedAnswers, nil)
	if err != nil {
		return nil, err
	}
	return &hook{
		name:     name,
		endpoint: endpoint,
		ttl:      max(cmp.Or(settings.HookCacheTTL, defaultHookTTL), time.Second),
		salt:     randomBytes(keySaltBytes),
		requests: newPool(tasks, maxHookRequests),
		log:      log,
		warnings: rate.NewLimiter(rate.Every(hookWarningInterval), 1),
		answers:  answers,
		waiters:  map[hookKey][]func(packet.Reason){},
	}, nil
}

func encodeQuestion[Q loginQuestion | aclQuestion](question Q) []byte {
	body, _ := json.Marshal(question) // strings and bytes always encode
	return body
}

func (h *hook) key(fields ...string) hookKey { return digest(h.salt, fields...) }

func digest(salt []byte, fields ...string) hookKey {
	text := append(make([]byte, 0, 512), salt...) // on the stack, for usual lengths
	for _, field := range fields {
		text = append(binary.AppendUvarint(text, uint64(len(field))), field...)
	}
	return sha256.Sum256(text)
}

func (h *hook) cached(key hookKey) (answer, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.cachedLocked(key)
}

func (h *hook) cachedLocked(key hookKey) (answer, bool) {
	known, ok := h.answers.Get(key)
	return known, ok && time.Until(known.until) > 0
}

// ask calls done once with the answer's reason, inline if no request is needed or
// none can be made. Callers with the same key share one request.
func (h *hook) ask(source string, key hookKey, question []byte, done func(packet.Reason)) {
	h.mu.Lock()
	known, settled := h.cachedLocked(key)
	ahead := len(h.waiters[key])
	if !settled && ahead > 0 && ahead == h.maxWaiters {
		known.reason, settled = packet.ServerBusy, true
	}
	if !settled {
		h.waiters[key] = append(h.waiters[key], done)
	}
	h.mu.Unlock()

	if settled {
		done(known.reason)
	} else if ahead == 0 {
		h.requests.submit(&job{
			source: source,
			bytes:  len(question),
			run:    func() { h.settle(key, h.request(question)) },
			refuse: func(reason packet.Reason) { h.settle(key, reason) },
		})
	}
}

func (h *hook) settle(key hookKey, reason packet.Reason) {
	keep := h.ttl
	if verdictOf(reason) == Unavailable {
		keep = failureMemory
	}
	h.mu.Lock()
	h.answers.Add(key, answer{reason, time.Now().Add(keep)})
	waiters := h.waiters[key]
	delete(h.waiters, key)
	h.mu.Unlock()
	for _, done := range waiters {
		done(reason)
	}
}

func (h *hook) request(question []byte) packet.Reason {
	allowed, err := h.decide(question)
	switch {
	case err != nil:
		if h.endpoint.ctx.Err() == nil && h.warnings.Allow() {
			h.log.Warn("a hook failed, and allows nothing until it answers", "hook", h.name, "host", h.endpoint.host, "error", err)
		}
		return packet.ServerUnavailable
	case allowed:
		return packet.Success
	}
	return packet.NotAuthorized
}

func (h *hook) decide(question []byte) (allowed bool, err error) {
	status, body, err := h.endpoint.call(question)
	switch {
	case err != nil || status == http.StatusForbidden:
		return false, err
	case status != http.StatusOK:
		return false, fmt.Errorf("status %d", status)
	}
	var reply struct{ Allow *bool }
	if err := json.Unmarshal(body, &reply); err != nil || reply.Allow == nil {
		return false, errors.New(`the answer is neither {"allow":true} nor {"allow":false}`)
	}
	return *reply.Allow, nil
}

func verdictOf(reason packet.Reason) Verdict {
	switch reason {
	case packet.Success:
		return Allow
	case packet.NotAuthorized:
		return Deny
	}
	return Unavailable
}
