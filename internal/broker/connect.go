package broker

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A login is a check of credentials, which may finish on another goroutine. The
// CONNECT stays unread meanwhile, and is handled again when the link resumes.
type login struct {
	clientID string
	policy   *auth.Policy
	identity auth.Identity
	refusal  *packet.Error
	claim    *claim
	admitted bool
	// state goes from checking to either of the others, and from awaited to finished.
	state atomic.Int32
}

const (
	loginChecking int32 = iota
	loginAwaited
	loginFinished
)

func (c *Conn) onConnect(w *Worker, frame packet.Frame) error {
	if c.phase != arriving { // [MQTT-3.1.0-2]
		return packet.Errorf(packet.ProtocolError, "a second CONNECT was sent")
	}
	request, err := packet.DecodeConnect(frame)
	c.version = request.Version
	if err != nil {
		return err
	}
	c.maxPacketSize = min(cmp.Or(request.MaximumPacketSize, math.MaxUint32), packet.MaxSize)
	if c.login == nil {
		if c.trace = w.broker.traceOf(request.ClientID); c.trace != nil {
			c.traceFrame("received", frame)
		}
		if refusal := w.screen(c, &request); refusal != nil {
			return refusal
		}
		c.startLogin(w, &request)
	}
	if c.login.state.CompareAndSwap(loginChecking, loginAwaited) || c.login.state.Load() == loginAwaited {
		return c.pause()
	}
	if c.login.policy != w.broker.settings.Policy { // reloaded meanwhile
		w.broker.admission.Release(c.ticket)
		c.login = &login{clientID: c.login.clientID, claim: c.login.claim}
		c.startLogin(w, &request)
		return c.onConnect(w, frame)
	}
	login := c.login
	if login.refusal != nil {
		return login.refusal
	}
	if err := w.awaitTurn(c, login); err != nil {
		return err
	}
	if !login.admitted {
		if refusal := w.admit(c, &request, login); refusal != nil {
			return refusal
		}
		login.admitted = true
	}
	if err := w.fetchSession(c, &request, login); err != nil {
		return err
	}
	c.login = nil
	w.connect(c, &request, login)
	w.endClaim(login)
	if c.proof != nil { // its key may have left the JWKS meanwhile
		w.recheckLogin(c.client)
	}
	return nil
}

// screen makes the checks that are cheaper than a login.
func (w *Worker) screen(c *Conn, request *packet.Connect) *packet.Error {
	id := request.ClientID
	c.login = &login{clientID: id}
	switch {
	case id == "" && (request.Version == packet.V31 || request.Version == packet.V311 && !request.CleanStart):
		return packet.Errorf(packet.ClientIDNotValid, "the client id is empty, which MQTT %s does not allow here", request.Version)
	case strings.HasPrefix(id, StreamPrefix):
		return packet.Errorf(packet.ClientIDNotValid, "client ids under %s are reserved", StreamPrefix)
	case request.AuthMethod != "": // [MQTT-4.12.0-1]
		return packet.Errorf(packet.BadAuthenticationMethod, "no enhanced authentication method is supported")
	case id == "":
		c.login.clientID = "auto-" + rand.Text()
	}
	settings := &w.broker.settings
	if refusal := settings.checkNames(id, request.Username); refusal != nil {
		return refusal
	}
	if will := request.Will; will != nil {
		if err := topic.CheckName(will.Topic, settings.Limits.MaxTopicLevels); err != nil {
			return packet.Errorf(packet.TopicNameInvalid, "the will's topic: %v", err)
		}
		if settings.refusesTopic(will.Topic, will.Properties) {
			return packet.Errorf(packet.TopicNameInvalid, "the will's topic or Response Topic %s", holdsControl)
		}
	}
	if request.MaximumPacketSize != 0 {
		answer := c.negotiate(w, request, c.login.clientID)
		if err := c.checkAnswerSize(packet.TypeConnack, answer.Append(nil, c.version)); err != nil {
			return err
		}
	}
	if c.peer.Embedded {
		return nil
	}
	return w.broker.admission.Screen(admission.Who{ClientID: id, Address: c.peer.Address.Addr()}, time.Now())
}

func (c *Conn) startLogin(w *Worker, request *packet.Connect) {
	login := c.login
	if login.policy = w.broker.settings.Policy; c.peer.Embedded {
		login.state.Store(loginFinished)
		return
	}
	login.policy.Login(auth.Credentials{
		ClientID: login.clientID,
		Username: request.Username, HasUsername: request.HasUsername,
		Password: bytes.Clone(request.Password), HasPassword: request.HasPassword,
		Address: c.peer.Address.Addr(), Channel: c.peer.Channel,
	}, func(identity auth.Identity, refusal *packet.Error) {
		login.identity, login.refusal = identity, refusal
		if login.state.Swap(loginFinished) == loginAwaited {
			c.link.Resume()
		}
	})
}

// admit decides whether a client that has logged in may have its session.
func (w *Worker) admit(c *Conn, request *packet.Connect, login *login) (refusal *packet.Error) {
	b, limits := w.broker, &w.broker.settings.Limits
	old, _ := b.clients.Get(login.clientID)
	switch {
	case old != nil && old.User != "" && old.User != login.identity.User && !b.settings.SessionsAcrossUsers && b.settings.Policy.ChecksLogins():
		return packet.Errorf(packet.NotAuthorized, "the client id has a session that belongs to another user")
	case (old == nil || old.conn == nil) && b.online >= limits.MaxConnections:
		return packet.Errorf(packet.QuotaExceeded, "the limit of %d connections is reached", limits.MaxConnections)
	case b.ownSessions() >= limits.MaxSessions && (old == nil || old.ghost != nil || !w.resumes(old, request) && old.outlivesTakeover()):
		return packet.Errorf(packet.QuotaExceeded, "the limit of %d sessions is reached", limits.MaxSessions)
	case c.peer.Embedded:
		return nil
	}
	var ticket *admission.Ticket
	if old != nil && old.online() {
		ticket = *old.ticket()
	}
	who := admission.Who{ClientID: login.clientID, User: login.identity.User, Address: c.peer.Address.Addr()}
	c.ticket, refusal = b.admission.Admit(who, ticket, time.Now())
	return refusal
}

func (w *Worker) resumes(old *client, request *packet.Connect) bool {
	return !request.CleanStart && old.resumable(w.now)
}

func (c *client) resumable(now message.Time) bool {
	return c.ExpirySeconds > 0 && !c.Ended && !c.Expires().Passed(now)
}

// outlivesTakeover reports whether the session would stay beside a new one of
// its client. For a client that is connected, the takeover is a failure.
func (c *client) outlivesTakeover() bool {
	return c.Ended || c.party != nil && (c.party.Outlives() || c.conn != nil && c.party.Declaration != nil)
}

// connect gives an admitted connection its session.
func (w *Worker) connect(c *Conn, request *packet.Connect, login *login) {
	b := w.broker
	answer := c.negotiate(w, request, login.clientID)
	old, _ := b.clients.Get(login.clientID)
	replacesStored := old != nil && (old.durable || old.recorded)
	answer.SessionPresent = old != nil && w.resumes(old, request)
	client := w.takeOver(old, login.clientID, answer.SessionPresent)
	if login.claim != nil {
		w.expectCovers(client, login.claim.covers)
	}

	client.User, client.embedded, client.OfflineSince = login.identity.User, c.peer.Embedded, 0
	client.rights = b.rightsOf(client)
	client.ExpirySeconds = cmp.Or(answer.SessionExpirySeconds, requestedExpiry(request))
	client.Will = nil // one that is still delayed is not sent [MQTT-3.1.3-9]
	if request.Will != nil {
		will := session.Will(*request.Will)
		will.Payload = bytes.Clone(will.Payload)
		client.Will = &will
	}
	if expires := login.identity.Expires; expires.IsZero() {
		c.deadline = 0
	} else {
		c.deadline = w.now.Add(time.Until(expires))
	}
	b.arrive(c)
	b.online++
	b.mostOnline = max(b.mostOnline, b.online)
	c.phase, c.client, client.conn = online, client, c
	c.keepProof(login.identity.Proof)
	c.heardAt.Store(int64(w.now))
	c.trace = client.trace
	b.users.add(client)
	w.counts.connects++
	w.tagsAtConnect(c, request, login)
	w.hintAtProperties(client.ClientID, packet.TypeConnect, request.UserProperties, "heir-tag")
	w.hintAtWill(client)

	w.enterRegistry(client)
	w.touchRecord(client)
	if client.durable || replacesStored || client.Will != nil && b.cluster != nil {
		c.hold(w)
	}
	if answer.SessionPresent || client.party != nil || client.tags != nil { // others route by what has changed
		c.fenceOutput(w, nil)
	}
	c.reply(w, answer.Append(nil, c.version))
	if w.logs(slog.LevelDebug) {
		w.note(slog.LevelDebug, "client connected", c.describe(slog.String("user", client.User),
			slog.String("mqtt", c.version.String()), slog.Bool("resumed", answer.SessionPresent))...)
	}
	if answer.SessionPresent {
		w.resume(client)
	} else {
		w.updateTerms(client) // an operator may have set some
	}
	c.watch(w)
	w.announcePresence(c, "connected", "")
}

var errTakenOver = packet.Errorf(packet.SessionTakenOver, "another connection has taken the client id")

// takeOver takes a client id from its old connection and session, if it has them [MQTT-3.1.4-3].
func (w *Worker) takeOver(old *client, id string, resumes bool) *client {
	b := w.broker
	if resumes {
		if old.conn != nil {
			w.disconnect(old.conn, byResumption, errTakenOver)
		}
		return old
	}
	var covers []succession.Cover
	if old != nil {
		covers = w.supersede(old)
	}
	b.lastSession++
	fresh := b.enlist(&session.Session{Key: b.lastSession, Record: session.Record{ClientID: id}})
	b.clients.Set(id, fresh)
	w.seat(fresh)
	w.expectCovers(fresh, covers)
	return fresh
}

// supersede ends a session whose client is starting another, and says who has stood in for it.
func (w *Worker) supersede(old *client) []succession.Cover {
	if old.conn != nil {
		w.disconnect(old.conn, byFailure, errTakenOver)
	}
	w.endSession(old)
	if w.broker.unname(old); old.party == nil {
		return nil
	}
	return w.replace(old)
}

// resume starts the deliveries of a session whose client is back.
func (w *Worker) resume(c *client) {
	c.owedFrom = w.now
	c.Window.Rewind()
	if c.party != nil {
		w.broker.estates.registry.Connected(c.party, c.User)
		w.applyActions()
		w.expectCovers(c, w.broker.estates.registry.TakeCovers(c.party))
	}
	for _, s := range c.subscriptions.requests() {
		w.answer(s, false)
	}
	w.relist(c)
	w.retry(c)
	w.filtersChanged(c) // its packet size limit may be another
	w.schedule(c)
}

func requestedExpiry(request *packet.Connect) uint32 {
	if request.Version != packet.V5 && !request.CleanStart {
		return session.NeverExpires
	}
	return request.SessionExpirySeconds
}

// limitExpiry applies the operator's limit to a session expiry interval.
func (b *Broker) limitExpiry(seconds uint32) uint32 {
	if limit := b.settings.Limits.MaxSessionExpiry; limit > 0 {
		return uint32(min(time.Duration(seconds), limit/time.Second))
	}
	return seconds
}

// negotiate settles the connection's terms, and returns the CONNACK that tells them.
func (c *Conn) negotiate(w *Worker, request *packet.Connect, clientID string) packet.Connack {
	limits := &w.broker.settings.Limits
	answer := packet.Connack{
		ReceiveMaximum:    uint16(limits.ReceiveMaximum),
		TopicAliasMaximum: uint16(limits.MaxTopicAliases),
		MaximumPacketSize: uint32(min(limits.MaxPacketSize, packet.MaxSize)),
	}
	c.bridge, c.keepAlive = request.Bridge, request.KeepAliveSeconds
	c.maxInFlight = min(cmp.Or(request.ReceiveMaximum, math.MaxUint16), uint16(limits.MaxInFlight))
	if limited := w.broker.limitExpiry(requestedExpiry(request)); limited != requestedExpiry(request) {
		answer.SessionExpirySeconds = limited
	}
	if c.version != packet.V5 {
		return answer
	}
	if request.ClientID == "" {
		answer.AssignedClientID = clientID
	}
	if limit := uint16(limits.MaxKeepAlive / time.Second); limit > 0 && !c.peer.Embedded && (c.keepAlive == 0 || c.keepAlive > limit) {
		c.keepAlive, answer.KeepAliveSeconds = limit, limit
	}
	c.receiveMaximum = answer.ReceiveMaximum
	c.aliases = aliases{maxIn: answer.TopicAliasMaximum, maxOut: min(request.TopicAliasMaximum, answer.TopicAliasMaximum)}
	return answer
}
