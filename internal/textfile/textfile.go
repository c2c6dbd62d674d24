// Package textfile reads text files that people edit, so that every such file
// loads the same whichever editor or system saved it.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the file's text as UTF-8, with no byte order mark and with "\n"
// line ends. The file is UTF-8, or UTF-16 with a byte order mark, and at most
// maxBytes long. Every error names the file.
func Read(path string, maxBytes int64) (string, error) {
	text, err := readDecoded(path, maxBytes)
	if err != nil {
		return "", err
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)

	// Replacing the bad bytes would quietly change a path or a user's name.
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("%s:%d: this is not UTF-8 text; save the file as UTF-8", path, number)
		}
	}
	return text, nil
}

// ReadLenient is Read for Mosquitto's files, which Mosquitto takes as bytes. What
// is not UTF-8, such as Latin-1 in a comment, stays as it is for the caller to
// judge, and so does a lone CR in a file whose lines end with LF. The NULs and
// Ctrl-Zs with which old systems pad the end of a file are dropped.
func ReadLenient(path string, maxBytes int64) (string, error) {
	text, err := readDecoded(path, maxBytes)
	if err != nil {
		return "", err
	}
	lineEnd := "\r\n"
	if !strings.Contains(text, "\n") {
		lineEnd = "\r"
	}
	return strings.ReplaceAll(strings.TrimRight(text, "\x00\x1a"), lineEnd, "\n"), nil
}

func readDecoded(path string, maxBytes int64) (string, error) {
	saved, err := ReadBytes(path, maxBytes)
	if err != nil {
		return "", err
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return string(decoded), nil
}

// ReadBytes returns a regular file as it is saved, for one that may be either text or binary.
func ReadBytes(path string, maxBytes int64) ([]byte, error) {
	// Opening a pipe can block for ever, and a reload would find it empty.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	saved, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if int64(len(saved)) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, maxBytes)
	}
	return saved, nil
}
