package auth

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"
)

// What a file may ask for: each bound is about a second of one core.
const (
	maxIterations     = 2_000_000
	maxArgonMemoryKiB = 256 << 10
	maxArgonWorkKiB   = 1 << 20 // memory times passes
	maxArgonLanes     = 16

	maxSaltBytes   = 256
	minDigestBytes = 16
)

const (
	// newIterations is ten times Mosquitto 2.0's. It stays low because a whole
	// fleet logs in within seconds of a restart.
	newIterations = 1000
	newSaltBytes  = 12 // the only length that Mosquitto 2.0 reads
)

// A passwordHash is one of the three forms that Mosquitto writes. No error about
// one quotes it, since it may be a password in the clear.
type passwordHash struct {
	salt, digest []byte
	derive       func(password, salt []byte, size int) []byte
	// irregular is set if the hash can be read but is not as Mosquitto writes it.
	irregular bool
}

func (h *passwordHash) matches(password []byte) bool {
	return subtle.ConstantTimeCompare(h.derive(password, h.salt, len(h.digest)), h.digest) == 1
}

// regularHash matches a $6$ or $7$ hash as Mosquitto writes it.
var regularHash = regexp.MustCompile(`^\$(6|7\$\d+)\$([\w+/=]{4})+\$[\w+/]{86}==$`)

var errHashForm = errors.New("the password is not a whole $6$, $7$ or $argon2id$ hash; set it with heirmq passwd")

func parseHash(text string) (h passwordHash, err error) {
	parts := fields(text, '$')
	shortestDigest, decode := sha512.Size, decodeWholeGroups
	switch {
	case len(parts) >= 3 && parts[0] == "6":
		h.derive, h.irregular = saltedSHA512, !regularHash.MatchString(text)
		parts = parts[1:]
	case len(parts) >= 4 && parts[0] == "7":
		err = h.parseIterations(parts[1])
		h.irregular = !regularHash.MatchString(text)
		parts = parts[2:]
	case len(parts) == 5 && strings.HasPrefix(text, "$argon2id$"):
		shortestDigest, decode = minDigestBytes, decodeBase64
		err = h.parseArgonCost(parts[1], parts[2])
		parts = parts[3:]
	default:
		err = errHashForm
	}
	if err != nil {
		return h, err
	}
	if h.salt, err = decode(parts[0]); err != nil || len(h.salt) == 0 || len(h.salt) > maxSaltBytes {
		return h, fmt.Errorf("the hash's salt is not base64 of 1 to %d bytes", maxSaltBytes)
	}
	if h.digest, err = decode(parts[1]); err != nil || len(h.digest) < shortestDigest || len(h.digest) > sha512.Size {
		return h, errors.New("the hash's digest is not base64 of the right length, or other text follows it")
	}
	return h, nil
}

// decodeBase64 takes a field with or without its padding.
func decodeBase64(text string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
}

// decodeWholeGroups reads base64 as Mosquitto does, through OpenSSL: it ignores
// up to three bytes after the last group of four, such as a stray semicolon.
func decodeWholeGroups(text string) ([]byte, error) {
	return decodeBase64(text[:len(text)-len(text)%4])
}

func saltedSHA512(password, salt []byte, _ int) []byte {
	digest := sha512.Sum512(slices.Concat(password, salt))
	return digest[:]
}

func (h *passwordHash) parseIterations(text string) error {
	// Like Mosquitto, this reads the digits at the start and ignores the rest.
	text = strings.TrimPrefix(strings.TrimSpace(text), "+")
	iterations, err := strconv.Atoi(strings.TrimSuffix(text, strings.TrimLeft(text, "0123456789")))
	if err != nil || iterations < 1 || iterations > maxIterations {
		return fmt.Errorf("the hash's iterations are not a number from 1 to %d", maxIterations)
	}
	h.derive = func(password, salt []byte, size int) []byte {
		// On an error the key is nil, which matches no digest.
		key, _ := pbkdf2.Key(sha512.New, string(password), salt, iterations, size)
		return key
	}
	return nil
}

func (h *passwordHash) parseArgonCost(version, cost string) error {
	const form = "m=%d,t=%d,p=%d"
	var memoryKiB, passes, lanes uint32
	_, err := fmt.Sscanf(cost, form, &memoryKiB, &passes, &lanes)
	switch {
	case version != "v="+strconv.Itoa(argon2.Version):
		return fmt.Errorf("the hash's argon2id version is not %d", argon2.Version)
	case err != nil || cost != fmt.Sprintf(form, memoryKiB, passes, lanes) || min(memoryKiB, passes, lanes) == 0:
		return errors.New("the hash's argon2id cost is not m=KIB,t=PASSES,p=LANES, each at least 1")
	case memoryKiB > maxArgonMemoryKiB || uint64(memoryKiB)*uint64(passes) > maxArgonWorkKiB || lanes > maxArgonLanes:
		return fmt.Errorf("the hash's argon2id cost is over the limit of m=%d, m times t=%d, p=%d",
			maxArgonMemoryKiB, maxArgonWorkKiB, maxArgonLanes)
	}
	h.derive = func(password, salt []byte, size int) []byte {
		return argon2.IDKey(password, salt, passes, memoryKiB, uint8(lanes), uint32(size))
	}
	return nil
}

// newHash hashes a password in the $7$ form.
func newHash(password []byte) (string, error) {
	salt := randomBytes(newSaltBytes)
	digest, err := pbkdf2.Key(sha512.New, string(password), salt, newIterations, sha512.Size)
	if err != nil {
		return "", err
	}
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("$7$%d$%s$%s", newIterations, encode(salt), encode(digest)), nil
}

func randomBytes(count int) []byte {
	random := make([]byte, count)
	_, _ = rand.Read(random) // documented never to fail
	return random
}
