package auth

import (
	"log/slog"
	"maps"
	"slices"
)

// This file lists what the password and ACL files say, for the import into
// accounts. It uses the readers that serve them, so a line means the same in both.

// A Doubt is about a line that may not mean what its author thinks.
type Doubt struct {
	Line  int
	Cause string
}

// collectDoubts reads a file as readLines does, and returns every doubt.
func collectDoubts(path string, parse lineParser) (doubts []Doubt, err error) {
	err = readLines(path, slog.New(slog.DiscardHandler), func(line string, number int) (string, error) {
		doubt, err := parse(line, number)
		if doubt != "" {
			doubts = append(doubts, Doubt{Line: number, Cause: doubt})
		}
		return "", err
	})
	return doubts, err
}

// A PasswordLine is the line of a password file that holds for a user.
type PasswordLine struct {
	Line int
	User string
	// Hash is empty if the user is locked.
	Hash string
}

// ListPasswordFile returns one line for each user, in the order of the file.
func ListPasswordFile(path string) ([]PasswordLine, []Doubt, error) {
	file := &passwordFile{users: map[string]*passwordEntry{}, locked: map[string]bool{}}
	lines := map[string]PasswordLine{}
	doubts, err := collectDoubts(path, func(line string, number int) (string, error) {
		doubt, err := file.add(line, number)
		user, hash, _ := splitPasswordLine(line)
		switch entry := file.users[user]; {
		case entry != nil && entry.line == number:
			lines[user] = PasswordLine{Line: number, User: user, Hash: hash}
		case entry == nil && file.locked[user] && user != "" && !isComment(line):
			lines[user] = PasswordLine{Line: number, User: user}
		}
		return doubt, err
	})
	return slices.SortedFunc(maps.Values(lines), func(a, b PasswordLine) int { return a.Line - b.Line }), doubts, err
}

// An ACLLine is a line of an ACL file.
type ACLLine struct {
	Line int
	// User is the user of the block, and is empty for a pattern and for anonymous clients.
	User string
	// Filter is empty for a user line.
	Filter  string
	Pattern bool
	// A denial is of both reading and writing.
	Read, Write, Deny bool
}

// ListACLFile returns the lines that count, in the order of the file. It refuses
// the files that a broker refuses.
func ListACLFile(path string) (lines []ACLLine, _ []Doubt, _ error) {
	reader := newACLReader()
	reader.took = func(line aclLine, number int) {
		listed := ACLLine{Line: number, Pattern: line.keyword == "pattern"}
		if !listed.Pattern {
			listed.User = reader.block.user
		}
		if line.keyword != "user" {
			listed.Filter, listed.Deny = line.name, line.access == denied
			listed.Read, listed.Write = line.access&(mayRead|denied) != 0, line.access&(mayWrite|denied) != 0
		}
		lines = append(lines, listed)
	}
	doubts, err := collectDoubts(path, reader.add)
	if err == nil {
		_, err = reader.finish(path)
	}
	return lines, doubts, err
}
