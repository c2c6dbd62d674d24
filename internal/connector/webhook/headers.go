package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

const (
	headerTime      = "Heir-Time"
	headerSignature = "Heir-Signature"
	headerFor       = "Heir-For"
	headerTerm      = "Heir-Term"

	maxContentTypeBytes = 1024
	// usualHeaderBytes is well below what common servers allow for a header.
	usualHeaderBytes = 1024
)

// describe adds a message's headers. What a publisher chose is percent-encoded
// or checked, so that it can neither add a header nor make the call fail.
func describe(header http.Header, number uint64, d *inprocess.Delivery) {
	header.Set(api.HeaderNumber, strconv.FormatUint(number, 10))
	header.Set(api.HeaderAckRequested, "true")
	header.Set(api.HeaderTopic, escape(d.Topic))
	header.Set("Content-Type", mediaType(d.Properties.ContentType))
	if d.Retain {
		header.Set("Heir-Retain", "true")
	}
	for _, property := range d.Properties.User {
		switch property.Name {
		case "heir-for", "heir-term", "heir-redelivered", inprocess.DeliveriesProperty: // only the broker can set these
			header.Set(property.Name, escape(property.Value))
		}
	}
}

// blames reports whether an answer finds fault with the message that had these headers. A 431
// does only if the message has made them long. A 414 never does: the URL is always the same.
func blames(reply *httpcall.Reply, header http.Header) bool {
	if reply.Status == http.StatusRequestHeaderFieldsTooLarge {
		return len(header.Get(api.HeaderTopic))+len(header.Get("Content-Type"))+len(header.Get(headerFor)) > usualHeaderBytes
	}
	return reply.Blames()
}

// formEscapes makes of a query's encoding one that the decoders of paths and of forms read alike.
var formEscapes = strings.NewReplacer("+", "%20", "%2F", "/")

func escape(text string) string { return formEscapes.Replace(url.QueryEscape(text)) }

// mediaType passes on a Content Type that HTTP can carry; MQTT allows any text.
func mediaType(text string) string {
	essence, _, err := mime.ParseMediaType(text)
	if err != nil || !strings.Contains(essence, "/") || len(text) > maxContentTypeBytes || !headerText(text) {
		return "application/octet-stream"
	}
	return text
}

func headerText(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

// sign covers these headers, each followed by a newline, and then the body. None
// can hold a newline, so no two requests have the same text.
func sign(header http.Header, body []byte, secret string, now time.Time) {
	header.Set(headerTime, strconv.FormatInt(now.Unix(), 10))
	mac := hmac.New(sha256.New, []byte(secret))
	for _, name := range []string{headerTime, api.HeaderSequence, api.HeaderNumber, api.HeaderTopic, headerFor, headerTerm} {
		mac.Write([]byte(header.Get(name) + "\n"))
	}
	mac.Write(body)
	header.Set(headerSignature, "sha256="+hex.EncodeToString(mac.Sum(nil)))
}
