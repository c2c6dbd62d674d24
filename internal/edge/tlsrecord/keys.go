package tlsrecord

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
)

// A handshakeSecret protects the server's half of a TLS 1.3 handshake, and nothing else.
// crypto/tls tells it only to a key log (RFC 9850), so it acts as one.
type handshakeSecret []byte

func (s *handshakeSecret) Write(line []byte) (_ int, err error) {
	if fields := strings.Fields(string(line)); len(fields) == 3 && fields[0] == "SERVER_HANDSHAKE_TRAFFIC_SECRET" {
		*s, err = hex.DecodeString(fields[2])
	}
	return len(line), err
}

type trafficKeys struct {
	cipher.AEAD
	iv []byte
}

const nonceBytes = 12

// keys follows RFC 8446, 7.3.
func (s handshakeSecret) keys(suite uint16) (trafficKeys, error) {
	hash, keyBytes, newAEAD := sha256.New, 32, newGCM
	switch suite {
	case tls.TLS_AES_128_GCM_SHA256:
		keyBytes = 16
	case tls.TLS_AES_256_GCM_SHA384:
		hash = sha512.New384
	case tls.TLS_CHACHA20_POLY1305_SHA256:
		newAEAD = chacha20poly1305.New
	default:
		return trafficKeys{}, errors.New("not a suite of TLS 1.3")
	}
	expand := func(label string, size int) ([]byte, error) {
		label = "tls13 " + label
		return hkdf.Expand(hash, s, string([]byte{0, byte(size), byte(len(label))})+label+"\x00", size)
	}
	key, keyErr := expand("key", keyBytes)
	iv, ivErr := expand("iv", nonceBytes)
	aead, err := newAEAD(key)
	return trafficKeys{aead, iv}, errors.Join(keyErr, ivErr, err)
}

func newGCM(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// nonce follows RFC 8446, 5.3.
func (k trafficKeys) nonce(sequence uint64) []byte {
	nonce := binary.BigEndian.AppendUint64(make([]byte, nonceBytes-8), sequence)
	subtle.XORBytes(nonce, nonce, k.iv)
	return nonce
}
