package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/allowlist"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/connector/credentials"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// farewellTimeout bounds the ending of a removed bridge's session on the other side.
const farewellTimeout = 3 * time.Second

// Settings are what a reload may change.
type Settings struct {
	// InFile are the bridges of this node's settings.
	InFile []definition.Bridge
	// Allowed is what the others may connect to.
	Allowed allowlist.List
	// Volatile is set for a broker that remembers nothing from one start to the next.
	Volatile bool
}

// Bridges defines and describes those of the whole cluster.
type Bridges struct {
	sessions *inprocess.Sessions
	calls    *rpc.Service
	settings func() *Settings
	log      *slog.Logger
	file     file
}

// New defines a procedure, so it comes before the broker starts.
func New(calls *rpc.Service, sessions *inprocess.Sessions, settings func() *Settings, log *slog.Logger) *Bridges {
	b := &Bridges{sessions: sessions, calls: calls, settings: settings, log: log}
	b.file.init(b)
	return b
}

// Bridges lists them by id.
func (b *Bridges) Bridges(ctx context.Context, paging api.Paging) (api.Page[api.Bridge], error) {
	found, err := b.sessions.Endpoints(ctx, inprocess.BridgePrefix, paging)
	page := api.Page[api.Bridge]{Items: []api.Bridge{}, Next: found.Next}
	for _, info := range found.Items {
		page.Items = append(page.Items, describe(info))
	}
	return page, err
}

// Local lists those on this node.
func (b *Bridges) Local() (local []api.Bridge) {
	endpoints, _ := b.sessions.LocalEndpoints()
	for _, info := range endpoints {
		if info.Endpoint.Kind == Kind {
			local = append(local, describe(&info))
		}
	}
	return local
}

// Bridge describes one.
func (b *Bridges) Bridge(ctx context.Context, id string) (api.Bridge, error) {
	info, err := b.sessions.Endpoint(ctx, inprocess.BridgePrefix+id)
	if err != nil {
		return api.Bridge{}, explain(err, id)
	}
	return describe(&info), nil
}

// SetBridge makes one or changes it, and moves it to this node.
func (b *Bridges) SetBridge(ctx context.Context, id string, given definition.Bridge) (api.Bridge, error) {
	given.ID = id
	old, err := b.find(ctx, id)
	if err != nil {
		return api.Bridge{}, err
	}
	if err := b.checkNotInFile(id, old); err != nil {
		return api.Bridge{}, err
	}
	if old != nil && !old.FromFile {
		keepSecrets(&given, &old.Definition)
	}
	if err := b.checkGiven(&given); err != nil {
		return api.Bridge{}, &api.Error{Kind: api.ErrInvalid, Cause: err.Error()}
	}
	if err := b.define(ctx, terms{Definition: given}, old); err != nil {
		return api.Bridge{}, err
	}
	return b.Bridge(ctx, id)
}

// keepSecrets gives a definition those that no answer shows, unless they would go to somebody else.
func keepSecrets(given, old *definition.Bridge) {
	was := old.Public()
	if given.URL != old.URL && given.URL != was.URL {
		return
	}
	remote, _ := definition.ParseRemote(old.URL)
	if given.URL == was.URL { // which may hide a query
		given.URL = remote.Scheme + "://" + strings.Join(remote.Addresses, ",") + remote.Path
	}
	if now, _ := definition.ParseRemote(given.URL); cmp.Or(given.User, now.Login.User) == was.User && now.Login.Password+given.Password+given.PasswordFile == "" {
		given.Password = cmp.Or(old.Password, remote.Login.Password)
	}
	if given.CertPEM != "" && given.KeyPEM == "" {
		given.KeyPEM = old.KeyPEM
	}
}

// checkGiven holds a definition that has come through the API to what its sender may ask for.
func (b *Bridges) checkGiven(given *definition.Bridge) error {
	if slices.ContainsFunc(given.Files(), func(path *string) bool { return *path != "" }) {
		return errors.New("a bridge that is defined through the API may name no local file; give password, tls-ca-pem, tls-cert-pem and tls-key-pem instead")
	}
	if given.TakeOverSession != "" {
		return errors.New("take-over-session takes effect when the broker starts, so it is only for the settings' file")
	}
	if err := given.Check(); err != nil {
		return err
	}
	remote, _ := definition.ParseRemote(given.URL)
	for _, address := range remote.Addresses {
		if _, _, err := b.settings().Allowed.Check(remote.At(address)); err != nil {
			return fmt.Errorf("url: %w", err)
		}
	}
	return CheckCredentials(given)
}

// CheckCredentials reads the password, the certificates and the key that a definition names.
func CheckCredentials(d *definition.Bridge) error {
	_, badPassword := credentials.Password(d.Login)
	_, badTLS := credentials.TLS(d.TLS)
	return cmp.Or(badPassword, badTLS)
}

func (b *Bridges) checkNotInFile(id string, old *stored) error {
	if old != nil && old.FromFile && !old.info.Endpoint.Stopped || b.file.has(id) {
		return &api.Error{Kind: api.ErrConflict, Cause: fmt.Sprintf("bridge %.80q is defined in the settings' file; change it there, and reload", id)}
	}
	return nil
}

// stored is a bridge as its session has it.
type stored struct {
	terms
	info inprocess.EndpointInfo
}

// find returns nil if there is none.
func (b *Bridges) find(ctx context.Context, id string) (found *stored, err error) {
	found = new(stored)
	switch found.info, err = b.sessions.Endpoint(ctx, inprocess.BridgePrefix+id); {
	case errors.Is(err, inprocess.ErrNoEndpoint):
		return nil, nil
	case err != nil:
		return nil, err
	case found.info.Endpoint.Kind == "":
		return nil, fmt.Errorf("the bridge is on node %s, which is down", found.info.Node)
	}
	found.terms, err = termsOf(&found.info.Endpoint)
	return found, err
}

// define gives a bridge new terms, which keep what must last of the old ones, if it has any.
func (b *Bridges) define(ctx context.Context, t terms, old *stored) error {
	if t.ClientID = t.Definition.ClientID; old != nil {
		t.ClientID = cmp.Or(t.ClientID, old.ClientID)
		t.follow(&old.terms)
	}
	t.ClientID = cmp.Or(t.ClientID, b.defaultClientID(t.Definition.ID))
	a := t.attachment(false)
	if old == nil { // a session that it has taken over has the filters already
		a.Replay = t.oneWayFilters()
	}
	return b.attach(ctx, a)
}

func (b *Bridges) attach(ctx context.Context, a inprocess.Attachment) error {
	_, err := b.sessions.Attach(ctx, connector.Operator, a)
	return connector.Explain(err)
}

// defaultClientID is Mosquitto's, HOST.NAME, and a part that differs between sites of one host name,
// which would otherwise take each other's sessions. A cluster's nodes may define a bridge at once, so
// they all use the cluster's name.
func (b *Bridges) defaultClientID(id string) (clientID string) {
	b.calls.Broker.View(func(w *broker.Worker) {
		host := w.Settings().Node
		if b.calls.Peering != nil {
			host = b.calls.Peering.Name()
		}
		if clientID = host + "." + id; !b.settings().Volatile {
			clientID += fmt.Sprintf(".%.6s", b.calls.Broker.Site())
		}
	})
	return clientID
}

// RemoveBridge discards one, with its queue and its session on the other side. No successor inherits it.
func (b *Bridges) RemoveBridge(ctx context.Context, id string) error {
	old, err := b.find(ctx, id)
	switch {
	case err != nil:
		return err
	case old == nil:
		return explain(inprocess.ErrNoEndpoint, id)
	}
	if err := b.checkNotInFile(id, old); err != nil {
		return err
	}
	return b.remove(ctx, old)
}

func (b *Bridges) remove(ctx context.Context, old *stored) error {
	others, err := b.all(ctx)
	if err == nil {
		err = b.sessions.EndEndpoint(ctx, connector.Operator, old.info.ID)
	}
	if err != nil {
		return explain(err, old.Definition.ID)
	}
	// A bridge that has only been renamed goes on with that session.
	renamed := slices.ContainsFunc(others, func(other stored) bool { return other.info.ID != old.info.ID && other.ClientID == old.ClientID })
	if t, err := b.targetOf(&old.info); err == nil && !renamed {
		ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
		defer cancel()
		t.endRemoteSession(ctx)
	}
	return nil
}

// all lists every bridge. One on a node that is down has no terms.
func (b *Bridges) all(ctx context.Context) (all []stored, _ error) {
	const most = 1 << 20
	found, err := b.sessions.Endpoints(ctx, inprocess.BridgePrefix, api.Paging{Limit: most})
	for _, info := range found.Items {
		t, _ := termsOf(&info.Endpoint)
		all = append(all, stored{t, *info})
	}
	return all, err
}

func explain(err error, id string) error {
	if errors.Is(err, inprocess.ErrNoEndpoint) {
		return &api.Error{Kind: api.ErrNotFound, Cause: fmt.Sprintf("there is no bridge %.80q", id)}
	}
	return connector.Explain(err)
}

// describe leaves out the secrets.
func describe(info *inprocess.EndpointInfo) api.Bridge {
	t, _ := termsOf(&info.Endpoint) // there are none while its node is down
	remote, _ := definition.ParseRemote(t.Definition.URL)
	d, connection := &t.Definition, &info.Connection
	shown := api.Bridge{
		Bridge: d.Public(), Client: info.ID, FromFile: t.FromFile, Node: info.Node, Queued: info.Queued, Sent: info.Sent, Received: info.Received,
		HasPassword: d.Password+d.PasswordFile+remote.Login.Password != "", HasKey: d.Key+d.KeyPEM != "", LastFailure: connector.LastFailure(info),
	}
	shown.ID, shown.ClientID = strings.TrimPrefix(info.ID, inprocess.BridgePrefix), t.ClientID
	shown.Topics = append([]definition.Topic{}, d.Topics...)
	if connection.URL != "" {
		shown.Connection = &api.BridgeConnection{URL: connection.URL, Protocol: connection.Protocol, Since: connection.Since.UTC()}
	}
	switch {
	case info.Endpoint.Kind == "":
		shown.State = api.BridgeNodeDown
	case info.Endpoint.Stopped:
		shown.State = api.BridgeStopped
	case info.Failed:
		shown.State = api.BridgeFailed
	case shown.Connection == nil:
		shown.State = api.BridgeConnecting
	case info.Trouble.Ongoing && info.Trouble.At.After(connection.Since):
		shown.State = api.BridgeRefused
	case connection.Problem != "":
		shown.State, shown.LastFailure = api.BridgeRefused, &api.CallFailure{Time: connection.Since.UTC(), Cause: connection.Problem}
	default:
		shown.State = api.BridgeConnected
	}
	return shown
}
