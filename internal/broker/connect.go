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
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/alias"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A login is a check of credentials, which may finish on another goroutine. The
// CONNECT stays unread meanwhile, and is handled again when the link resumes.
type login struct {
	clientID string
	policy   *auth.Policy
	identity auth.Identity
	refusal  *packet.Error
	claim    Claim
	admitted bool
	// state goes from checking to finished, by way of awaited if the connection has paused for it.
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
		if c.trace = w.broker.TraceOf(request.ClientID); c.trace != nil {
			c.trace.Frame("received", frame, c.version)
		}
		if refusal := c.screen(w, &request); refusal != nil {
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
	if refusal := cmp.Or(c.login.refusal, c.login.policy.On(&c.peer.Channel).CheckAccount(c.login.identity.Proof)); refusal != nil {
		return refusal
	}
	if err := c.Claim(w); err != nil {
		return err
	}
	if c.abandoned(w, frame) {
		c.Disconnect(w, ByGoodbye, nil)
		return nil
	}
	if err := c.Admit(w, &request); err != nil {
		return err
	}
	if err := c.Fetch(w, request.CleanStart); err != nil {
		return err
	}
	c.connect(w, &request)
	c.EndClaim(w)
	if c.proof != nil { // its key may have left the JWKS meanwhile
		c.client.RecheckLogin(w)
	}
	return nil
}

// screen makes the checks that are cheaper than a login.
func (c *Conn) screen(w *Worker, request *packet.Connect) *packet.Error {
	id := request.ClientID
	if c.login = (&login{clientID: id}); w.broker.extension.Reserves(id) || strings.HasPrefix(id, session.DeadLetterPrefix) {
		return packet.Errorf(packet.ClientIDNotValid, "client ids under %s are reserved", id[:strings.IndexByte(id, '/')+1])
	}
	if refusal := w.broker.settings.CheckConnect(request); refusal != nil {
		return refusal
	}
	if id == "" {
		c.login.clientID = "auto-" + rand.Text()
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
	login.policy.On(&c.peer.Channel).Login(auth.Credentials{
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

// Admit decides, once, whether a client that has logged in may have its session.
func (c *Conn) Admit(w *Worker, request *packet.Connect) error {
	if c.login.admitted {
		return nil
	}
	if refusal := c.admit(w, request); refusal != nil {
		return refusal
	}
	c.login.admitted = true
	return nil
}

func (c *Conn) admit(w *Worker, request *packet.Connect) (refusal *packet.Error) {
	b, login, limits := w.broker, c.login, &w.broker.settings.Limits
	old := b.Find(login.clientID)
	here := old != nil && old.local != nil
	switch {
	case old != nil && old.User != "" && old.User != login.identity.User && b.settings.Policy.KeepsSessionFrom(&c.peer.Channel, old.Claimed):
		return packet.Errorf(packet.NotAuthorized, "the client id has a session that belongs to another user")
	case (!here || !old.Online()) && b.online >= limits.MaxConnections:
		return packet.Errorf(packet.QuotaExceeded, "the limit of %d connections is reached", limits.MaxConnections)
	case len(b.sessions) >= limits.MaxSessions && (!here || !w.resumes(old, request) && old.local.outlivesTakeover()):
		return packet.Errorf(packet.QuotaExceeded, "the limit of %d sessions is reached", limits.MaxSessions)
	case c.peer.Embedded:
		return nil
	}
	if refusal := c.checkMemory(w, request, old); refusal != nil {
		return refusal
	}
	var ticket *admission.Ticket
	if old != nil && old.Online() {
		ticket = *old.ticket()
	}
	who := admission.Who{ClientID: login.clientID, User: login.identity.User, Address: c.peer.Address.Addr()}
	c.ticket, refusal = b.admission.Admit(who, ticket, time.Now())
	return refusal
}

func (w *Worker) resumes(old *Subscriber, request *packet.Connect) bool {
	return !request.CleanStart && old.Resumable(w.now)
}

// Resumable reports whether a client that does not ask for a clean start gets this session.
func (s *Subscriber) Resumable(now message.Time) bool {
	return s.ExpirySeconds > 0 && !s.Ended && !s.Expires().Passed(now)
}

// outlivesTakeover reports whether the session would stay beside a new one of
// its client. For a client that is connected, the takeover is a failure.
func (c *Session) outlivesTakeover() bool {
	return c.Ended || c.participant != nil && (c.participant.Outlives() || c.conn != nil && c.participant.Declaration != nil)
}

// connect gives an admitted connection its session.
func (c *Conn) connect(w *Worker, request *packet.Connect) {
	b, login := w.broker, c.login
	answer := c.negotiate(w, request, login.clientID)
	old := b.Find(login.clientID) // on this node, since it has been fetched
	replacesStored := old != nil && (old.local.durable || old.local.recorded)
	answer.SessionPresent = old != nil && w.resumes(old, request)
	client := w.takeOver(old, login.clientID, answer.SessionPresent)
	if login.claim != nil {
		client.expectCovers(w, login.claim.Covers())
	}

	before := client.lastingBytes(b)
	client.User, client.embedded, client.OfflineSince = login.identity.User, c.peer.Embedded, 0
	client.Listener = b.settings.Policy.KeyOn(&c.peer.Channel)
	client.Claimed = client.User != "" && !client.Policy(b).TrustsNames()
	client.rights = b.rightsOf(&client.Subscriber)
	client.ExpirySeconds = cmp.Or(answer.SessionExpirySeconds, rules.RequestedExpiry(request))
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
	w.keepSessions(client.lastingBytes(b) - before + c.lastingBytes())
	b.arrive(c)
	b.online++
	b.mostOnline = max(b.mostOnline, b.online)
	c.phase, c.client, client.conn = online, client, c
	c.keepProof(login.identity.Proof)
	c.heardAt.Store(int64(w.now))
	c.trace = client.trace
	b.users.Add(client.User, client.ClientID, &client.Subscriber)
	w.counts.Connects++
	tags := client.tags
	c.tagsAtConnect(w, request, login)
	if c.relays {
		b.site = b.Site()
	} else {
		b.hints.Properties(w, client.ClientID, packet.TypeConnect, request.UserProperties, "heir-tag")
	}
	b.hints.Will(w, client.Record, client.rights)

	client.enterRegistry(w)
	client.TouchRecord(w)
	if client.durable || replacesStored || client.Will != nil && b.cluster != nil {
		c.hold(w)
	}
	if client.tags != tags || client.placement != nil && client.placement.Steered() { // others route by what has changed
		c.holdForCluster(w, nil)
	}
	c.reply(w, answer.Append(nil, c.version))
	if w.logs(slog.LevelDebug) {
		w.Log(slog.LevelDebug, "client connected", c.describe(slog.String("user", client.User),
			slog.String("mqtt", c.version.String()), slog.Bool("resumed", answer.SessionPresent))...)
	}
	if answer.SessionPresent {
		client.resume(w)
	} else {
		client.updateTerms(w) // an operator may have set some
	}
	w.reviewReturn(client.ClientID)
	c.watch(w)
	c.announcePresence(w, "connected", "")
}

// ErrTakenOver closes a connection whose client has made another.
var ErrTakenOver = packet.Errorf(packet.SessionTakenOver, "another connection has taken the client id")

// takeOver takes a client id from its old connection and session on this node, if it has them [MQTT-3.1.4-3].
func (w *Worker) takeOver(old *Subscriber, id string, resumes bool) *Session {
	b := w.broker
	if resumes {
		if conn := old.local.conn; conn != nil {
			conn.Disconnect(w, ByResumption, ErrTakenOver)
		}
		return old.local
	}
	var covers []succession.Cover
	fresh := b.addSession(&session.Session{Key: b.nextKey(), Record: session.Record{ClientID: id}})
	if old != nil {
		covers, fresh.Replaces = old.local.Supersede(w), old.Line()
	}
	fresh.place(w)
	fresh.takeName(w, false)
	fresh.expectCovers(w, covers)
	return fresh
}

// Supersede ends a session whose client is starting another, and says who has stood in for it.
func (c *Session) Supersede(w *Worker) []succession.Cover {
	if c.conn != nil {
		c.conn.Disconnect(w, ByFailure, ErrTakenOver)
	}
	c.End(w)
	if w.broker.unname(&c.Subscriber); c.participant == nil {
		return nil
	}
	return c.replace(w)
}

// resume starts the deliveries of a session whose client is back.
func (c *Session) resume(w *Worker) {
	c.conn.owedFrom = w.now
	c.Window.Rewind()
	if c.awaitLoans(w); c.BorrowedUntil != 0 {
		c.BorrowedUntil = w.now.Add(succession.Overlap)
	}
	if c.participant != nil {
		w.broker.successions.registry.Connected(c.participant, c.User)
		w.applyActions()
		c.expectCovers(w, w.broker.successions.registry.TakeCovers(c.participant))
	}
	for _, s := range c.subscriptions.Requests() {
		w.answer(s, false)
	}
	c.relist(w)
	c.retry(w)
	c.filtersChanged(w) // its packet size limit may be another
	c.Schedule(w)
}

// negotiate settles the connection's terms, and returns the CONNACK that tells them.
func (c *Conn) negotiate(w *Worker, request *packet.Connect, clientID string) packet.Connack {
	answer := w.broker.settings.Negotiate(request, clientID, c.peer.Embedded)
	c.bridge, c.clean, c.keepAlive = request.Bridge, request.CleanStart, cmp.Or(answer.KeepAliveSeconds, request.KeepAliveSeconds)
	c.maxInFlight = min(cmp.Or(request.ReceiveMaximum, math.MaxUint16), uint16(w.broker.settings.Limits.MaxInFlight))
	c.windowMiB = MaxWindowBytes >> 20
	if c.relays = asksToRelay(request); c.relays {
		agreeToRelay(&answer)
	}
	if c.version == packet.V5 {
		c.receiveMaximum = answer.ReceiveMaximum
		c.aliases = alias.Table{MaxIn: answer.TopicAliasMaximum, MaxOut: min(request.TopicAliasMaximum, answer.TopicAliasMaximum)}
	}
	return answer
}
