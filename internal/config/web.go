package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/allowlist"
)

// Web holds the settings of messaging over HTTP.
type Web struct {
	// Address is the host:port of the applications' server, or [HTTPOff]. It speaks
	// TLS if there is a certificate, unless it starts with http://.
	Address string
	// Origins are the sites whose pages may use that server, such as https://app.example.com.
	Origins []string
	// PublicURL is where others reach that server; empty if it is not known.
	PublicURL string
	// MaxRequests is the most requests under way, event streams aside.
	MaxRequests int
	// MaxBuffered bounds the bodies of those requests, taken together.
	MaxBuffered Size
	// Timeout bounds the reading of a request, and each write of an answer.
	Timeout time.Duration
	// KeepAlive is how long an event stream may be silent.
	KeepAlive time.Duration

	// AllowURLs are the places that the broker may call, each with all below it.
	AllowURLs []string
	// CallCA is a PEM file with the authorities that sign those servers'
	// certificates. If it is empty, the system's are used.
	CallCA string
	// CallTimeout bounds one call.
	CallTimeout time.Duration
	// MaxBackoff is the longest wait before a call is tried again.
	MaxBackoff time.Duration
	// FailAfter is how long an endpoint's calls may fail before it counts as a
	// failed client.
	FailAfter time.Duration

	// SOAPMaxDepth is the most XML elements within each other, from the envelope.
	SOAPMaxDepth int
	// SOAPMaxMessages is the most messages in one Notify.
	SOAPMaxMessages int
}

// WebListener returns the host:port of the applications' server, and whether it speaks TLS.
func (c *Config) WebListener() (address string, secure bool) {
	scheme, address := splitWebAddress(c.Web.Address)
	return address, scheme == "https" || scheme == "" && c.TLSCert != ""
}

// WebLoopback reports whether only this machine can reach the applications' server.
func (c *Config) WebLoopback() bool {
	address, _ := c.WebListener()
	return loopbackAddress(address)
}

func splitWebAddress(text string) (scheme, address string) {
	if scheme, address, found := strings.Cut(text, "://"); found {
		return strings.ToLower(scheme), strings.TrimSuffix(address, "/")
	}
	return "", text
}

func webAddress(field *string) value {
	address := httpAddress(field)
	address.check = func() error {
		if *field == HTTPOff {
			return nil
		}
		scheme, address := splitWebAddress(*field)
		_, port, err := net.SplitHostPort(address)
		if err != nil || strings.ContainsAny(address, "/@") || scheme != "" && scheme != "http" && scheme != "https" {
			return errors.New("give a host and port, such as 127.0.0.1:8081, which may follow http:// or https://; or off")
		}
		return checkPort(port)
	}
	return address
}

// Origin spells a site as browsers do in the Origin header.
func Origin(text string) (string, error) {
	parsed, err := url.Parse(strings.ToLower(strings.TrimSuffix(text, "/")))
	if err != nil || parsed.Hostname() == "" || strings.Contains(text, "*") || parsed.String() != parsed.Scheme+"://"+parsed.Host {
		return "", fmt.Errorf("%.80q is not an origin such as https://app.example.com, with no path and no *", text)
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme]
	return strings.TrimSuffix(parsed.String(), usualPort), nil
}

func origins(field *[]string) value {
	return textList(field, "ORIGIN", func(text string) error {
		_, err := Origin(text)
		return err
	})
}

func allowedURLs(field *[]string, kind allowlist.Kind) value {
	return textList(field, "URL", func(text string) error {
		_, err := kind.Parse([]string{text})
		return err
	})
}

func (c *Config) checkWeb() error {
	_, secure := c.WebListener()
	switch {
	case c.Web.Address == HTTPOff:
	case secure && c.TLSCert == "":
		return fmt.Errorf("web: %q needs a certificate; set tls-cert and tls-key", c.Web.Address)
	case !c.WebLoopback() && !c.guarded(secure):
		return fmt.Errorf("web: %q %s", c.Web.Address, exposedAdvice)
	}
	return nil
}
