package auth

import (
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// sources are what the global Policy and the listeners' have in common. So a file is read
// once, and the bounds on hashing and on a hook's requests hold for the whole process.
type sources struct {
	tasks   *tasks
	hashing *pool
	client  *http.Client

	passwords map[string]*passwordFile // by path
	acls      map[string]*aclFile      // by path
	hooks     map[hookSettings]*hook
	keys      map[string]*remoteKeys // by URL
}

type hookSettings struct {
	name, url, tokenFile string
	timeout, cacheTTL    time.Duration
}

func newSources() *sources {
	s := &sources{
		tasks: newTasks(), client: newHTTPClient(),
		passwords: map[string]*passwordFile{}, acls: map[string]*aclFile{}, hooks: map[hookSettings]*hook{}, keys: map[string]*remoteKeys{},
	}
	// Hashing gets half of the processor at most; on one core, by resting.
	cores := runtime.GOMAXPROCS(0)
	s.hashing = newPool(s.tasks, min(max(cores/2, 1), maxHashWorkers))
	s.hashing.rests = cores == 1
	return s
}

// once loads what is not known yet.
func once[K comparable, V any](known map[K]*V, key K, load func() (*V, error)) (_ *V, err error) {
	if known[key] == nil {
		known[key], err = load()
	}
	return known[key], err
}

func (s *sources) hook(name, url string, settings Settings, log *slog.Logger) (*hook, error) {
	key := hookSettings{name, url, settings.HookTokenFile, settings.HookTimeout, settings.HookCacheTTL}
	return once(s.hooks, key, func() (*hook, error) { return newHook(name, url, settings, s.client, s.tasks, log) })
}

// Load reads every source, the listeners' too, or fails naming the file and line. It returns the
// global Policy, which owns the listeners'. It waits for no other server; [Policy.Settle] does.
func Load(settings Settings, log *slog.Logger) (*Policy, error) {
	p := newPolicy(settings, newSources())
	if err := p.readAll(settings, log); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Policy) readAll(global Settings, log *slog.Logger) error {
	if err := p.read(global, log); err != nil {
		return err
	}
	loaded := map[*Settings]*Policy{nil: p}
	for _, l := range global.Listeners {
		if loaded[l.Settings] == nil {
			own := *l.Settings
			own.Previous, loaded[l.Settings] = global.Previous, newPolicy(own, p.sources)
			if err := loaded[l.Settings].read(own, log); err != nil {
				return fmt.Errorf("listen: %q: %w", l.URL, err)
			}
		}
		p.listeners = append(p.listeners, listener{url: l.URL, key: l.key(), policy: loaded[l.Settings]})
	}
	trusting := slices.DeleteFunc(p.policies(), func(other *Policy) bool { return !other.TrustsNames() })
	for _, each := range p.policies() {
		each.ignoresNames = !each.TrustsNames() && len(trusting) > 0
	}
	// A file that also serves a listener with logins gives the others its anonymous part.
	for path, acl := range p.sources.acls {
		if line := acl.lineThatNamesUsers(); line != 0 && !slices.ContainsFunc(trusting, func(other *Policy) bool { return other.acl == acl }) {
			return fmt.Errorf("%s:%d: this rule goes by the user's name, and with no login method any client may claim any name; "+
				"set password-file or another login method, or accept that with trust-user-names", path, line)
		}
	}
	return nil
}

// Emptied names a password or ACL file that had entries in an older Policy, and has none in this one.
func (p *Policy) Emptied(old *Policy) (path string, found bool) {
	for path, file := range p.sources.passwords {
		if was := old.sources.passwords[path]; was != nil && len(was.users) > 0 && len(file.users)+len(file.locked) == 0 {
			return path, true
		}
	}
	for path, file := range p.sources.acls {
		if was := old.sources.acls[path]; was != nil && was.levels > 0 && file.levels == 0 {
			return path, true
		}
	}
	return "", false
}

// undecided is like a closed Policy with an ACL hook: each right is Unavailable.
var undecided = sync.OnceValue(func() *Policy {
	p := newPolicy(Settings{}, newSources())
	p.Close()
	answers, _ := simplelru.NewLRU[hookKey, answer](1, nil) // fails only for a size below 1
	p.aclHook = &hook{answers: answers}
	return p
})
