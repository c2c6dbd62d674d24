package auth

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"unicode/utf8"
)

// An aclFile is a Mosquitto ACL file. It does not change once read.
type aclFile struct {
	// users holds each user's topic lines; those under "" are for anonymous clients.
	users map[string]*ruleNode
	// patterns is nil if the file has none.
	patterns *ruleNode
	// levels is the depth of the deepest rule.
	levels int
	// firstUserLine is what lineThatNamesUsers returns.
	firstUserLine int
}

// lineThatNamesUsers is the number of the first line whose effect depends on the
// user name, which is a user line or a pattern with %u. It is 0 if there is none.
func (f *aclFile) lineThatNamesUsers() int { return f.firstUserLine }

func readACLFile(path string, log *slog.Logger) (*aclFile, error) {
	reader := newACLReader()
	if err := readLines(path, log, reader.add); err != nil {
		return nil, err
	}
	return reader.finish(path)
}

// A userBlock is a user line and the topic lines that follow it.
type userBlock struct {
	user string
	line int
	// slip is what is doubtful about the user line, if anything.
	slip string
}

// An aclReader builds an aclFile, line by line.
type aclReader struct {
	file  *aclFile
	block userBlock
	// nulLine is the first line with a NUL, where reading stops as it does in
	// Mosquitto. NULs may have overwritten a user line, so the rules after them
	// cannot be given to anybody.
	nulLine int

	// doubtfulDenials are the blocks that have both a slip and a deny line.
	doubtfulDenials []userBlock
	// soundUsers holds the bareName of each user line that has no slip.
	soundUsers    map[string]bool
	patternsGrant bool

	// took, unless it is nil, is told of each line that counts.
	took func(line aclLine, number int)
}

func newACLReader() *aclReader {
	return &aclReader{file: &aclFile{users: map[string]*ruleNode{}}, soundUsers: map[string]bool{}}
}

func (r *aclReader) finish(path string) (*aclFile, error) {
	// The user who was meant misses the grants of a doubtful block along with its
	// denials. That widens their access only if they have grants from elsewhere.
	for _, block := range r.doubtfulDenials {
		if r.patternsGrant || r.soundUsers[bareName(block.user)] {
			return nil, lineError(path, block.line, fmt.Errorf("%s; as it is, the deny lines under it would miss the user who is meant", block.slip))
		}
	}
	return r.file, nil
}

func (r *aclReader) add(text string, number int) (doubt string, err error) {
	parts, damage := splitDamaged(text)
	if r.nulLine == 0 && strings.Contains(text, "\x00") {
		r.nulLine = number
	}
	switch {
	case r.nulLine > 0 && (looksLikeDenial(text) || slices.ContainsFunc(parts, looksLikeDenial)):
		return "", fmt.Errorf("this denial would be lost, since a NUL byte on line %d ends the file; delete that byte", r.nulLine)
	case r.nulLine == number:
		return damage + "; it and all the lines after it are skipped", nil
	case r.nulLine > 0:
		return "", nil
	case slices.ContainsFunc(parts, restrictsAccess):
		return "", fmt.Errorf("%s; a user or deny line would be lost with it", damage)
	case damage != "":
		return damage + "; it is skipped", nil
	case isComment(text):
		return "", nil
	}
	line, slip, err := parseACLLine(text)
	if err != nil {
		return "", err
	}
	if r.file.firstUserLine == 0 && (line.keyword == "user" || line.keyword == "pattern" && strings.Contains(line.name, "%u")) {
		r.file.firstUserLine = number
	}
	switch {
	case line.keyword == "user":
		r.block = userBlock{user: line.name, line: number, slip: slip}
		if slip == "" {
			r.soundUsers[bareName(line.name)] = true
		}
	case utf8.ValidString(line.name):
		r.addRule(line)
	default: // any other filter matches no topic
		return slip, nil
	}
	if r.took != nil {
		r.took(line, number)
	}
	return slip, nil
}

func (r *aclReader) addRule(line aclLine) {
	file := r.file
	file.levels = max(file.levels, strings.Count(line.name, "/")+1)
	if line.keyword == "pattern" {
		r.patternsGrant = r.patternsGrant || line.access != denied
		orNew(&file.patterns).add(line.name, true, line.access)
		return
	}
	if line.access == denied && r.block.slip != "" {
		r.doubtfulDenials = append(r.doubtfulDenials, r.block)
	}
	if file.users[r.block.user] == nil {
		file.users[r.block.user] = new(ruleNode)
	}
	file.users[r.block.user].add(line.name, false, line.access)
}
