package textfile

import (
	"fmt"
	"regexp"
	"strings"
)

const maxTokenFileBytes = 16 << 10

// ReadToken returns the bearer token in a file. Its errors quote none of it.
func ReadToken(path string) (string, error) {
	saved, err := Read(path, maxTokenFileBytes)
	if err != nil {
		return "", err
	}
	// Clients disagree on how to put anything else in a header.
	if token := strings.TrimSpace(saved); regexp.MustCompile(`^[!-~]+$`).MatchString(token) {
		return token, nil
	}
	return "", fmt.Errorf("%s: expected a token of ASCII characters with no spaces, on one line", path)
}

// ReadLine returns the secret in a file of one line, which may hold spaces. Its
// errors quote none of it.
func ReadLine(path string) (string, error) {
	saved, err := Read(path, maxTokenFileBytes)
	if err != nil {
		return "", err
	}
	if line := strings.TrimSpace(saved); line != "" && !strings.ContainsAny(line, "\r\n") {
		return line, nil
	}
	return "", fmt.Errorf("%s: expected one line of text", path)
}
