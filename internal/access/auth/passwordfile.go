package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"hash/maphash"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"
)

type passwordEntry struct {
	hash passwordHash
	line int
	// accepted is a keyed digest of the password once it has matched, so that a
	// fleet that shares a user pays for the slow hash once.
	accepted atomic.Pointer[[]byte]
}

// matches is slow, unless the password has matched before.
func (e *passwordEntry) matches(acceptedKey, password []byte) bool {
	keyed := hmac.New(sha256.New, acceptedKey)
	keyed.Write(password)
	digest := keyed.Sum(nil)
	if accepted := e.accepted.Load(); accepted != nil && hmac.Equal(*accepted, digest) {
		return true
	}
	if !e.hash.matches(password) {
		return false
	}
	e.accepted.Store(&digest)
	return true
}

type passwordFile struct {
	users map[string]*passwordEntry
	// locked holds the names on lines with no usable hash, as in "ann:!". They count
	// as known, so that the login hook cannot let in a user who is locked here.
	locked map[string]bool
	// An unknown user is hashed against one of the decoys, always the same one,
	// so it costs what a known user does even where the file mixes costs.
	decoys      []*passwordEntry
	decoySeed   maphash.Seed
	acceptedKey []byte
}

func readPasswordFile(path string, log *slog.Logger) (*passwordFile, error) {
	file := &passwordFile{
		users:       map[string]*passwordEntry{},
		locked:      map[string]bool{},
		decoySeed:   maphash.MakeSeed(),
		acceptedKey: randomBytes(sha256.Size),
	}
	if err := readLines(path, log, file.add); err != nil {
		return nil, err
	}
	return file, nil
}

// splitPasswordLine reads "USER:HASH", and counts the fields that follow those.
// The user is empty if the line has none.
func splitPasswordLine(line string) (user, hash string, extraFields int) {
	if !strings.Contains(line, ":") {
		return "", "", 0
	}
	parts := append(fields(strings.TrimRight(line, asciiSpace), ':'), "", "")
	hash = strings.TrimRightFunc(strings.TrimLeft(parts[1], asciiSpace), unicode.IsSpace)
	return strings.Trim(parts[0], asciiSpace), hash, max(len(parts)-4, 0)
}

// add reads a line as Mosquitto 2.0 does, which starts on any password file. No
// line is an error, since one that cannot be read lets nobody in.
func (f *passwordFile) add(line string, number int) (doubt string, _ error) {
	user, text, extraFields := splitPasswordLine(line)
	hash, err := parseHash(text)
	_, damage := splitDamaged(line)
	switch {
	case isComment(line) && damage == "":
		if line[0] != '#' && err == nil {
			return "the line is a comment here, but since it is indented, Mosquitto lets in a user whose name starts with #", nil
		}
		return "", nil
	case damage != "" && (isComment(line) || user == "" || err != nil || strings.Contains(line, "\x00")):
		return f.lock(user, damage), nil
	case user == "":
		return "the line is skipped, since it is not USER:HASH", nil
	case !utf8.ValidString(user):
		return "the line is skipped, since the user is not UTF-8, as every name in MQTT is; save the file as UTF-8", nil
	case err != nil:
		return f.lock(user, err.Error()), nil
	}

	entry, earlier := &passwordEntry{hash: hash, line: number}, f.users[user]
	f.users[user] = entry
	f.decoys = append(f.decoys, entry)
	name := []rune(user)
	switch {
	case earlier != nil:
		return fmt.Sprintf("the user is also on line %d, whose password this one replaces", earlier.line), nil
	case damage != "":
		return damage, nil
	case isOddSpace(name[0]) || isOddSpace(name[len(name)-1]) || slices.ContainsFunc(name, unicode.IsControl):
		return "an unusual space or an invisible character is part of the user's name", nil
	case extraFields > 0:
		return "what follows the hash and its colon is ignored", nil
	case hash.irregular:
		return "the hash has stray or missing characters, which are ignored", nil
	}
	return "", nil
}

// lock notes a line that lets nobody in, and returns the doubt about it.
func (f *passwordFile) lock(user, cause string) string {
	f.locked[user] = true
	if earlier := f.users[user]; earlier != nil {
		return fmt.Sprintf("the line is skipped, and the user's password on line %d still holds: %s", earlier.line, cause)
	}
	return "the line lets nobody in: " + cause
}

// basis is nil if the file, which may be nil, has no password for the user.
func (f *passwordFile) basis(user string) []byte {
	if f == nil || f.users[user] == nil {
		return nil
	}
	return f.users[user].hash.digest
}

// check is slow.
func (f *passwordFile) check(user string, password []byte) (known, matches bool) {
	entry := f.users[user]
	if entry == nil {
		if len(f.decoys) > 0 {
			f.decoys[maphash.String(f.decoySeed, user)%uint64(len(f.decoys))].hash.matches(password)
		}
		return f.locked[user], false
	}
	return true, entry.matches(f.acceptedKey, password)
}
