package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"strings"
	"sync/atomic"
)

type passwordEntry struct {
	hash passwordHash
	line int
	// accepted is a keyed digest of the password once it has matched, so that a
	// fleet that shares a user pays for the slow hash once.
	accepted atomic.Pointer[[]byte]
}

type passwordFile struct {
	users map[string]*passwordEntry
	// An unknown user is hashed against one of the decoys, always the same one,
	// so it costs what a known user does even where the file mixes costs.
	decoys      []*passwordEntry
	decoySeed   maphash.Seed
	acceptedKey []byte
}

func readPasswordFile(path string, _ *slog.Logger) (*passwordFile, error) {
	file := &passwordFile{
		users:       map[string]*passwordEntry{},
		decoySeed:   maphash.MakeSeed(),
		acceptedKey: randomBytes(sha256.Size),
	}
	if err := readLines(path, file.add); err != nil {
		return nil, err
	}
	return file, nil
}

func splitPasswordLine(line string) (user, hash string, ok bool) {
	user, hash, ok = strings.Cut(line, ":")
	return strings.TrimSpace(user), strings.TrimSpace(hash), ok
}

func (f *passwordFile) add(line string, number int) error {
	user, text, ok := splitPasswordLine(line)
	if !ok || user == "" {
		return errors.New("expected USER:HASH")
	}
	if earlier := f.users[user]; earlier != nil {
		return fmt.Errorf("user %q is already on line %d", user, earlier.line)
	}
	hash, err := parseHash(text)
	if err != nil {
		return err
	}
	entry := &passwordEntry{hash: hash, line: number}
	f.users[user] = entry
	f.decoys = append(f.decoys, entry)
	return nil
}

// check is slow.
func (f *passwordFile) check(user string, password []byte) (known, matches bool) {
	keyed := hmac.New(sha256.New, f.acceptedKey)
	keyed.Write(password)
	digest := keyed.Sum(nil)

	entry := f.users[user]
	if entry == nil {
		if len(f.decoys) > 0 {
			f.decoys[maphash.String(f.decoySeed, user)%uint64(len(f.decoys))].hash.matches(password)
		}
		return false, false
	}
	if accepted := entry.accepted.Load(); accepted != nil && hmac.Equal(*accepted, digest) {
		return true, true
	}
	if !entry.hash.matches(password) {
		return true, false
	}
	entry.accepted.Store(&digest)
	return true, true
}
