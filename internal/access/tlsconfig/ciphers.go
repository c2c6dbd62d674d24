package tlsconfig

import (
	"crypto/tls"
	"slices"
	"strconv"
	"strings"
)

// A suite is a cipher suite of TLS 1.2 that the broker can serve.
type suite struct {
	id      uint16
	openSSL string
	// keywords are those of openssl-ciphers(1) that select it.
	keywords string
}

const (
	ecdhe      = " kECDHE kEECDH ECDHE EECDH ECDH "
	ecdheECDSA = ecdhe + " aECDSA ECDSA "
	ecdheRSA   = ecdhe + " aRSA "
	plainRSA   = " kRSA RSA aRSA "

	aes128    = " ALL HIGH FIPS AES AES128 "
	aes256    = " ALL HIGH FIPS AES AES256 "
	gcm       = " AESGCM TLSv1.2 "
	cbcSHA1   = " CBC SHA SHA1 "
	cbcSHA256 = " CBC SHA256 TLSv1.2 "
	chacha20  = " ALL HIGH CHACHA20 TLSv1.2 "
	tls10     = " TLSv1 TLSv1.0 "
	ssl3      = " SSLv3 "
)

// suites leaves out RC4, which RFC 7465 forbids.
var suites = []suite{
	{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256", ecdheECDSA + aes128 + gcm},
	{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256", ecdheRSA + aes128 + gcm},
	{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384", ecdheECDSA + aes256 + gcm},
	{tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384", ecdheRSA + aes256 + gcm},
	{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305", ecdheECDSA + chacha20},
	{tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305", ecdheRSA + chacha20},
	{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, "ECDHE-ECDSA-AES128-SHA", ecdheECDSA + aes128 + cbcSHA1 + tls10},
	{tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA, "ECDHE-RSA-AES128-SHA", ecdheRSA + aes128 + cbcSHA1 + tls10},
	{tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA, "ECDHE-ECDSA-AES256-SHA", ecdheECDSA + aes256 + cbcSHA1 + tls10},
	{tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA, "ECDHE-RSA-AES256-SHA", ecdheRSA + aes256 + cbcSHA1 + tls10},
	{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256, "ECDHE-ECDSA-AES128-SHA256", ecdheECDSA + aes128 + cbcSHA256},
	{tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256, "ECDHE-RSA-AES128-SHA256", ecdheRSA + aes128 + cbcSHA256},
	{tls.TLS_RSA_WITH_AES_128_GCM_SHA256, "AES128-GCM-SHA256", plainRSA + aes128 + gcm},
	{tls.TLS_RSA_WITH_AES_256_GCM_SHA384, "AES256-GCM-SHA384", plainRSA + aes256 + gcm},
	{tls.TLS_RSA_WITH_AES_128_CBC_SHA, "AES128-SHA", plainRSA + aes128 + cbcSHA1 + ssl3},
	{tls.TLS_RSA_WITH_AES_256_CBC_SHA, "AES256-SHA", plainRSA + aes256 + cbcSHA1 + ssl3},
	{tls.TLS_RSA_WITH_AES_128_CBC_SHA256, "AES128-SHA256", plainRSA + aes128 + cbcSHA256},
	{tls.TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA, "ECDHE-RSA-DES-CBC3-SHA", ecdheRSA + "3DES MEDIUM" + cbcSHA1 + tls10},
	{tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA, "DES-CBC3-SHA", plainRSA + "3DES MEDIUM" + cbcSHA1 + ssl3},
}

func (s suite) name() string { return tls.CipherSuiteName(s.id) }

func (s suite) has(keyword string) bool { return slices.Contains(strings.Fields(s.keywords), keyword) }

func (s suite) named(word string) bool { return word == s.openSSL || word == s.name() }

// matches takes a name, a keyword, or keywords joined by +, all of which must hold.
func (s suite) matches(term string) bool {
	return !slices.ContainsFunc(strings.Split(term, "+"), func(word string) bool { return !s.named(word) && !s.has(word) })
}

// meets follows SSL_CTX_set_security_level(3).
func (s suite) meets(level int) bool {
	switch {
	case level >= 4 && (s.has("AES128") || s.has("SHA1")):
		return false
	case level >= 3:
		return s.has("ECDHE") && !s.has("3DES")
	}
	return true
}

// OpenSSLCiphers expands a cipher string, as openssl-ciphers(1) describes it, into the
// IANA names of the TLS 1.2 suites that the broker can serve. Their order means nothing,
// since crypto/tls has its own. unsupported are the terms that ask for suites and get none.
func OpenSSLCiphers(list string) (names, unsupported []string) {
	chosen, unsupported := expand(list)
	for _, s := range chosen {
		names = append(names, s.name())
	}
	return names, unsupported
}

func terms(list string) []string {
	// DEFAULT@SECLEVEL=1 needs no separator.
	return strings.FieldsFunc(strings.ReplaceAll(list, "@", ":@"), func(r rune) bool { return strings.ContainsRune(":,; \t\r\n", r) })
}

func expand(list string) (chosen []suite, unsupported []string) {
	on, banned := map[uint16]bool{}, map[uint16]bool{}
	level := 0
	for _, term := range terms(list) {
		if digit, found := strings.CutPrefix(term, "@SECLEVEL="); found {
			if number, err := strconv.Atoi(digit); err == nil {
				level = number
				continue
			}
		}
		if term == "@STRENGTH" || term[0] == '+' {
			continue // These only sort.
		}
		if term == "DEFAULT" {
			term = "ALL" // What sets the two apart is nothing that the broker has.
		}
		removes, added := term[0] == '!' || term[0] == '-', false
		for _, s := range suites {
			switch {
			case removes && s.matches(term[1:]):
				on[s.id], banned[s.id] = false, banned[s.id] || term[0] == '!'
			// Today's OpenSSL is built without 3DES, so no keyword brings it in.
			case s.named(term) || s.matches(term) && !s.has("3DES"):
				on[s.id], added = !banned[s.id], true
			}
		}
		if !removes && !added {
			unsupported = append(unsupported, term)
		}
	}
	return slices.DeleteFunc(slices.Clone(suites), func(s suite) bool { return !on[s.id] || !s.meets(level) }), unsupported
}
