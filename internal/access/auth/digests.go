package auth

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"fmt"

	"github.com/heirmq/heirmq/internal/access/agreement"
)

// secretRounds makes a digest a far worse way to guess an HMAC secret than any token is.
const secretRounds = 100_000

// AddDigests adds one for what each of the policy's files means. Comments, line ends and
// the order of lines play no part.
func (p *Policy) AddDigests(to agreement.Digests) {
	if p.acl != nil {
		to[agreement.ACLFile] = agreement.Digest(p.acl.facts())
	}
	if p.passwords != nil {
		to[agreement.PasswordFile] = agreement.Digest(p.passwords.facts())
	}
	if p.tokens != nil && p.tokens.file != nil {
		to[agreement.JWTKeyFile] = agreement.Digest(p.tokens.file.facts())
	}
}

func (f *aclFile) facts() []string {
	facts := f.patterns.appendRules(nil, "pattern\x00")
	for user, rules := range f.users {
		facts = rules.appendRules(facts, "user\x00"+user+"\x00")
	}
	return facts
}

// appendRules spells out the rules from n down. No rule holds a NUL, so that marks what is not literal.
func (n *ruleNode) appendRules(rules []string, above string) []string {
	if n == nil {
		return rules
	}
	filter := above + n.label
	if n.exact|n.below != 0 {
		rules = append(rules, fmt.Sprintf("%s\x00%d %d", filter, n.exact, n.below))
	}
	for _, child := range n.literals {
		rules = child.appendRules(rules, filter)
	}
	rules = n.plus.appendRules(rules, filter+"\x00+")
	rules = n.names[clientName].appendRules(rules, filter+"\x00c")
	return n.names[userName].appendRules(rules, filter+"\x00u")
}

// facts has the salts, which never leave the node. Without every one of them, and every
// user's password, nobody can check a guess against the digest. Of a line with no usable
// hash it has only the name, since the rest may be a password in plain text.
func (f *passwordFile) facts() (facts []string) {
	for user, entry := range f.users {
		facts = append(facts, fmt.Sprintf("%q %x %x", user, entry.hash.salt, entry.hash.digest))
	}
	for user := range f.locked {
		if user != "" && f.users[user] == nil {
			facts = append(facts, fmt.Sprintf("%q", user))
		}
	}
	return facts
}

func (k *fileKeys) facts() (facts []string) {
	for _, key := range k.keys.Keys {
		fact := keyFingerprint(key)
		if _, secret := key.([]byte); secret {
			slow, _ := pbkdf2.Key(sha256.New, fact, []byte("heirmq access files"), secretRounds, sha256.Size) // Only its sizes could fail it.
			fact = string(slow)
		}
		facts = append(facts, fact)
	}
	return facts
}

// FileDenies reports whether it is the ACL file that keeps the client from reading a topic.
// Only that can differ between nodes, since they all have the same roles and ask the same hook.
func (r *Rights) FileDenies(topic string) bool {
	return r != nil && r.granted() == nil && r.CheckFile(Read, topic) == Deny
}
