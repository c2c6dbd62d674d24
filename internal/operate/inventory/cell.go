package inventory

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A CSV cell has one of three forms:
//
//	north|east    plain
//	'007          guarded, so that a spreadsheet leaves it as text
//	["a|b"," c"]  listed, as JSON, for what the other two cannot spell
//
// Some spreadsheets keep a guard when they save and some drop it, so the text
// behind one reads the same either way. An apostrophe counts as a guard only
// before text that needs one, which leaves 's-Hertogenbosch alone.
const (
	guard          = "'"
	valueSeparator = "|"
)

func encodeValues(values []string) string {
	if slices.ContainsFunc(values, needsList) {
		return encodeList(values)
	}
	cell := strings.Join(values, valueSeparator)
	if needsGuard(cell) {
		return guard + cell
	}
	return cell
}

// encodeID spells an id, which must not pass for the id's header.
func encodeID(name string) string {
	if idRank(name) >= idRank(idHeader) {
		return encodeList([]string{name})
	}
	return encodeValues([]string{name})
}

// encodeKey lists a key such as device_id, or it would compete with the id's column.
func encodeKey(key string) string {
	if likelyID(key) {
		return encodeList([]string{key})
	}
	return encodeValues([]string{key})
}

func encodeList(values []string) string {
	list, _ := json.Marshal(values) // strings always marshal
	// Where semicolons are the delimiter, one would start a cell, and so a formula.
	return strings.ReplaceAll(string(list), ";", `\u003b`)
}

func needsList(value string) bool {
	return strings.TrimSpace(value) != value ||
		strings.HasPrefix(value, guard) || strings.HasPrefix(value, "[") ||
		strings.ContainsAny(value, valueSeparator+";") || strings.ContainsFunc(value, unicode.IsControl)
}

// monthFirst is a date such as "Mar-1" or "SEPT2", in the larger languages of western Europe.
var monthFirst = regexp.MustCompile(`(?i)^(jan|ene|gen|f[eé][bv]|m[aä]r|mrz|a[pbv]r|ma[iyg]|mei|jui?[nl]|giu|lug|a[ug][go]|ao[uû]|se[pt]|o[cktu]t|nov|d[eéi][cz])\pL{0,6}[ ./,-]*\d[\d ./,:-]*$`)

// needsGuard reports whether a spreadsheet might run a cell as a formula, or save
// it back as something else. It errs towards yes.
func needsGuard(cell string) bool {
	// Spreadsheets write longer numbers with an exponent.
	const mostDigits = 11

	first, _ := utf8.DecodeRuneInString(cell)
	switch {
	case strings.ContainsRune("=+-@#＝＋－＠", first), strings.EqualFold(cell, "true"), strings.EqualFold(cell, "false"):
		return true
	case !strings.ContainsFunc(cell, unicode.IsDigit), strings.Contains(cell, valueSeparator), strings.Contains(cell, ".."):
		return false
	case unicode.IsLetter(first):
		return monthFirst.MatchString(cell)
	case strings.Trim(cell, "0123456789") == "":
		return len(cell) > mostDigits || first == '0' && len(cell) > 1
	}
	return true
}

// appendValues appends the values in a cell.
func appendValues(values []string, cell string) ([]string, error) {
	text, list, err := decodeCell(cell)
	for value := range strings.SplitSeq(text, valueSeparator) {
		if value = strings.TrimSpace(value); value != "" {
			values = append(values, value)
		}
	}
	return append(values, list...), err
}

// decodeName reads an id or a key, in which a separator is only a character.
func decodeName(cell string) (string, error) {
	text, list, err := decodeCell(cell)
	switch len(list) {
	case 0:
		return text, err
	case 1:
		return list[0], nil
	}
	return "", fmt.Errorf("%.80q is a list, where one name is needed", cell)
}

// roundedNumber is how a spreadsheet saves a long number, having lost its digits.
var roundedNumber = regexp.MustCompile(`^\d([.,]\d+)?E\+\d\d+$`)

// decodeCell returns the text of a plain or guarded cell, or a listed one's list.
func decodeCell(cell string) (text string, list []string, err error) {
	cell = strings.TrimSpace(cell)
	if text, guarded := strings.CutPrefix(cell, guard); guarded && needsGuard(text) {
		return text, nil, nil
	}
	if strings.HasPrefix(cell, `["`) {
		var list []string
		if err := json.Unmarshal([]byte(cell), &list); err != nil {
			return "", nil, fmt.Errorf(`%.80q begins like a list such as ["a","b"], but is not one: %w`, cell, err)
		}
		return "", list, nil
	}
	if strings.Contains(cell, "E+") && roundedNumber.MatchString(cell) {
		return "", nil, fmt.Errorf("%.80s is a long number that a spreadsheet has rounded; format the column as text "+
			"and enter the numbers again, or put ' before it if it is meant", cell)
	}
	return cell, nil, nil
}
