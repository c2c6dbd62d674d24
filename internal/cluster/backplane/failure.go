package backplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// Every failure of a Client matches one of these, or its context's error.
var (
	ErrAway = errors.New("no connection to Redis")
	ErrSlow = errors.New("no answer from Redis in time")
	ErrFull = errors.New("no memory left in Redis, which is full")
	// ErrBusy is any other error that Redis answers with, as it does while it
	// loads its data or changes its role.
	ErrBusy = errors.New("refused by Redis for now")
	// ErrUnfit will not pass until somebody changes Redis or the URL.
	ErrUnfit = errors.New("cannot use this Redis")
)

// unfitAnswers are parts of the errors that a wrong setting causes. They are
// matched as text, because the library passes on those of a handshake as text.
var unfitAnswers = []string{
	"WRONGPASS", "NOAUTH", "DENIED", "without any password configured",
	"No such master", "DB index is out of range", "SELECT is not allowed", "cluster support disabled",
	"unknown command", "remote error: tls:",
}

// denials are parts of the errors that a missing right causes. Redis 7.0 has the last, for
// a command in a script.
var denials = []string{"NOPERM", "ACL failure", "The user executing the script"}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func isDenial(err error) bool { return err != nil && containsAny(err.Error(), denials) }

// isAnswer reports whether an error of the library's is one that a server sent.
func isAnswer(err error) bool {
	var answer *valkey.ValkeyError
	return errors.As(err, &answer)
}

// explain turns an error of the library's into one of this package's. It keeps
// only the text, which it can clear of passwords.
func (l *location) explain(err error, answered bool) error {
	if errors.Is(err, ErrUnfit) || errors.Is(err, ErrAway) || errors.Is(err, ErrBusy) {
		return err
	}
	var (
		network   net.Error
		untrusted *tls.CertificateVerificationError
		notTLS    tls.RecordHeaderError
	)
	kind, text := ErrAway, err.Error()
	switch {
	case errors.As(err, &untrusted), errors.As(err, &notTLS), isDenial(err), containsAny(text, unfitAnswers):
		kind = ErrUnfit
	case answered && strings.HasPrefix(text, "OOM"):
		kind = ErrFull
	case answered && strings.Contains(text, "MISCONF"):
		return fmt.Errorf("%w: it takes no writes since it failed to save to its disk; mend that, or turn off its saving, "+
			"which HeirMQ does not need: %s", ErrBusy, l.scrub(text))
	case answered:
		kind = ErrBusy
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, &network) && network.Timeout():
		return fmt.Errorf("%w: it is slow, frozen or cut off", ErrSlow)
	}
	return fmt.Errorf("%w: %s%s", kind, l.scrub(text), l.loginHint(text))
}

func (l *location) loginHint(answer string) string {
	const hint = "; put :PASSWORD@ or USER:PASSWORD@ before the host in the URL"
	switch {
	case !strings.Contains(answer, "NOAUTH"):
		return ""
	case l.mode == sentinel:
		return hint + ", and the sentinels' own password in its option sentinel_password"
	}
	return hint
}

// explainConnecting is explain with a hint about TLS. A server without TLS takes the
// handshake for an incomplete command and waits, which looks like a timeout.
func (l *location) explainConnecting(err error, answered bool) error {
	if err = l.explain(err, answered); l.secure && errors.Is(err, ErrSlow) {
		return fmt.Errorf("%w, or it may not speak TLS, in which case the URL starts with redis, not rediss", err)
	}
	return err
}
