package config

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/heirmq/heirmq/internal/textfile"
)

const maxTokenFileSize = 16 * KiB

// ReadToken returns the bearer token in a file. Its errors quote none of it.
func ReadToken(path string) (string, error) {
	saved, err := textfile.Read(path, int64(maxTokenFileSize))
	if err != nil {
		return "", err
	}
	// Clients disagree on how to put anything else in a header.
	if token := strings.TrimSpace(saved); regexp.MustCompile(`^[!-~]+$`).MatchString(token) {
		return token, nil
	}
	return "", fmt.Errorf("%s: expected a token of ASCII characters with no spaces, on one line", path)
}
