package tlsconfig

import (
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
)

// cipherWord matches the parts of which OpenSSL's and IANA's names and keywords are made,
// whether or not the broker has the suite. So a typing mistake can be told from a suite that it lacks.
var cipherWord = regexp.MustCompile(`^(TLS|WITH|ALL|DEFAULT|COMPLEMENTOF(ALL|DEFAULT)|HIGH|MEDIUM|LOW|FIPS|EXP(ORT)?(40|56)?|SUITEB(128|128ONLY|192)|` +
	`SSLv[23]|TLSv1(\.[0-3])?|[kae]?(RSA|DSS|ECDSA|A?(EC)?DH[Erde]?|E(EC)?DH|SRP|KRB5|GOST\d*|NULL|(RSA|DHE|ECDHE)?PSK)|anon|` +
	`(AES|ARIA|CAMELLIA)(128|256|GCM|CCM8?)?|128|256|8|GCM|CCM8?|CBC3?|EDE|CHACHA20|POLY1305|3?DES|RC[24]|IDEA|SEED|MD5|SHA(1|256|384)?|` +
	`@STRENGTH|@SECLEVEL=[0-5])$`)

// CheckCipher refuses a cipher string that asks for something that is neither a suite nor a keyword.
func CheckCipher(list string) error {
	for _, term := range terms(list) {
		// Pasted strings exclude all manner of things, and OpenSSL ignores those that it does not know.
		// But a mistyped name would leave its suite on.
		excludesKeyword := strings.ContainsAny(term[:1], "!-") && !strings.ContainsAny(term[1:], "-_")
		words := strings.FieldsFunc(term, func(r rune) bool { return strings.ContainsRune("!+-_", r) })
		if !excludesKeyword && slices.ContainsFunc(words, func(word string) bool { return !cipherWord.MatchString(word) }) {
			return fmt.Errorf("%.80q is not a cipher suite; names are such as AES128-SHA256 or TLS_RSA_WITH_AES_128_CBC_SHA256", term)
		}
	}
	return nil
}

// chooseCiphers returns nil for Go's own choice.
func chooseCiphers(lists []string, leaf *x509.Certificate, log *slog.Logger) (ids []uint16, _ error) {
	list := strings.Join(lists, ":")
	if len(terms(list)) == 0 {
		return nil, nil
	}
	chosen, unsupported := expand(list)
	var misfits []string // that are asked for by name
	for _, s := range chosen {
		if s.has("aRSA") == (leaf.PublicKeyAlgorithm == x509.RSA) {
			ids = append(ids, s.id)
		} else if slices.ContainsFunc(terms(list), s.named) {
			misfits = append(misfits, s.openSSL)
		}
	}
	var causes []string
	for _, term := range unsupported {
		if strings.HasPrefix(term, "TLS_") && !strings.Contains(term, "_WITH_") {
			causes = append(causes, term+" is a suite of TLS 1.3, whose suites cannot be chosen")
		} else {
			causes = append(causes, term+" is not supported")
		}
	}
	if misfits != nil || ids == nil && chosen != nil {
		other := "RSA"
		if leaf.PublicKeyAlgorithm == x509.RSA {
			other = "ECDSA"
		}
		if misfits == nil {
			misfits = []string{"each of its suites"}
		}
		causes = append(causes, fmt.Sprintf("%s needs a certificate with an %s key, and that of tls-cert is %s",
			strings.Join(misfits, " or "), other, leaf.PublicKeyAlgorithm))
	}
	if ids == nil {
		return nil, errors.New(strings.Join(append([]string{"no suite is left for TLS 1.2"}, causes...), "; "))
	}
	if causes != nil {
		log.Warn("a part of tls-ciphers has no effect", "cause", strings.Join(causes, "; "))
	}
	return ids, nil
}
