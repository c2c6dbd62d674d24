package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// An Option is a setting that follows a listener's URL, and holds for that listener alone.
type Option struct {
	// Name is that of the setting.
	Name string
	// Value is unescaped, and may be a secret. If it is empty, the listener has the
	// setting's default, whatever the global one is.
	Value string
}

const proxyOption = "proxy-protocol"

// optionNames are the settings that a listener may have for itself.
var optionNames = strings.Fields(`
	tls-cert tls-key tls-client-ca tls-client-optional tls-crl tls-ciphers tls-max-record-size
	allow-anonymous accounts password-file certificate-login sessions-across-users trust-user-names
	jwt-key-file jwks-url jwt-issuer jwt-audience jwt-user-claim
	login-hook-url acl-hook-url hook-token-file hook-timeout hook-cache-ttl
	acl-file refuse-unreadable-filters`)

var (
	// These two find what would otherwise pass as the end of a value, and so never take effect.
	anotherListener = regexp.MustCompile(`(?i)[,;\s](mqtts?|wss?|unix)://`)
	anotherOption   = regexp.MustCompile(`[?,;\s](` + strings.Join(optionNames, "|") + "|" + proxyOption + `)=`)

	plainName = regexp.MustCompile(`^[\w -]+$`)
	urlStart  = regexp.MustCompile(`^\s*\w+://`)
)

// parseOptions reads what follows the "?". Unlike in a form, "+" stands for itself, since
// cipher strings and paths hold it. Its errors quote no value that may be a secret.
func (l *Listener) parseOptions(query string) error {
	if anotherListener.MatchString(query) {
		return errors.New("give each listener separately")
	}
	if match := anotherOption.FindStringSubmatch(query); match != nil {
		return fmt.Errorf("put & before %s, as between any two options", match[1])
	}
	var names []string
	for text := range strings.SplitSeq(query, "&") {
		if strings.TrimSpace(text) == "" {
			continue
		}
		name, escaped, assigned := strings.Cut(text, "=")
		name = strings.TrimSpace(name)
		s, _ := new(Config).setting(name)
		value, err := url.PathUnescape(escaped)
		switch {
		case name != proxyOption && !slices.Contains(optionNames, name):
			return unknownOption(name, names)
		case !assigned:
			return fmt.Errorf("%s needs = and a value", name)
		case err != nil:
			return fmt.Errorf("%s: write %%25 for a %% in an option's value", name)
		case slices.Contains(names, name) && s.value.kind != kindList:
			return fmt.Errorf("%s is given twice; keep one", name)
		}
		names, value = append(names, name), strings.TrimSpace(value)
		if name != proxyOption {
			l.Options = append(l.Options, Option{name, value})
		} else if l.ProxyProtocol, err = strconv.ParseBool(value); err != nil {
			return fmt.Errorf("%s takes true or false", name)
		}
	}
	return l.applyOptions(new(Config))
}

func unknownOption(name string, earlier []string) error {
	const ampersandAdvice = "write %26 for an & in an option's value"
	near, found := Nearest(name)
	if strings.HasPrefix(strings.ToLower(name), "proxy") {
		near, found = proxyOption, true
	}
	switch {
	case found && (near == proxyOption || slices.Contains(optionNames, near)):
		return fmt.Errorf("unknown option %.80q; did you mean %q?", name, near)
	case len(earlier) > 0 && strings.HasSuffix(earlier[len(earlier)-1], "-url"):
		// The name is left out because it may be a part of that URL.
		return fmt.Errorf("what follows %s is not an option; %s", earlier[len(earlier)-1], ampersandAdvice)
	case found:
		return fmt.Errorf("%s holds for the whole broker; a listener takes only login, ACL and TLS settings, and %s", near, proxyOption)
	case !plainName.MatchString(name):
		return errors.New("options have the form ?name=value&name=value; " + ampersandAdvice)
	}
	return fmt.Errorf("unknown option %.80q; a listener takes login, ACL and TLS settings, and %s; %s", name, proxyOption, ampersandAdvice)
}

// applyOptions lays the listener's options over c.
func (l Listener) applyOptions(c *Config) error {
	for _, s := range c.settings() {
		if !l.Sets(s.name) {
			continue
		}
		var texts []string
		for _, option := range l.Options {
			if option.Name == s.name && option.Value != "" {
				texts = append(texts, option.Value)
			}
		}
		if len(texts) == 0 {
			s.assignDefault()
		} else if err := s.assign(texts, ""); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

// Sets reports whether the listener has an option for a setting.
func (l Listener) Sets(name string) bool {
	return slices.ContainsFunc(l.Options, func(o Option) bool { return o.Name == name })
}

// RightsOptions spells the options on which an absent client's rights depend, whatever their order.
// Sessions store a digest of it, so the spelling must stay. It may hold a secret.
func (l Listener) RightsOptions() string {
	var texts []string
	for _, o := range l.Options {
		switch o.Name {
		case "acl-file", "acl-hook-url", "trust-user-names", "accounts", "password-file", "certificate-login", "jwt-key-file", "jwks-url", "login-hook-url":
			texts = append(texts, o.Name+"="+escape(o.Value, "&"))
		}
	}
	slices.Sort(texts)
	return strings.Join(texts, "&")
}

// resolvePaths joins the relative paths of the socket and of the options to folder.
func (l *Listener) resolvePaths(folder string) {
	if l.Scheme == schemeUnix {
		l.Address = resolve(l.Address, folder)
	}
	for i, option := range l.Options {
		if s, _ := new(Config).setting(option.Name); s.value.placeholder == pathPlaceholder {
			l.Options[i].Value = resolve(option.Value, folder)
		}
	}
}

// query is the inverse of parseOptions, with the "?".
func (l Listener) query() string {
	var texts []string
	if l.ProxyProtocol {
		texts = append(texts, proxyOption+"=true")
	}
	for _, option := range l.Options {
		texts = append(texts, option.Name+"="+escape(option.Value, "&"))
	}
	if len(texts) == 0 {
		return ""
	}
	return "?" + strings.Join(texts, "&")
}

// escape leaves all that it can as it is, so that a path stays readable.
func escape(text, also string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b <= ' ' || b == unicode.MaxASCII || strings.IndexByte("%?#,;"+also, b) >= 0 {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

// splitListeners splits a variable at its commas, but for those within an option's value.
func splitListeners(text string) (texts []string) {
	for part := range strings.SplitSeq(text, ",") {
		if last := len(texts) - 1; last >= 0 && strings.Contains(texts[last], "?") && strings.TrimSpace(part) != "" && !urlStart.MatchString(part) {
			texts[last] += "," + part
		} else {
			texts = append(texts, part)
		}
	}
	return texts
}
