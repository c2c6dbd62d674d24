package inventory

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	idColumnsForUsers = "client, client_id, clientid or id"
	idColumnHint      = "name the right one with --id-column"
)

// The names that people give to a column of client ids, besides those of idRank.
var (
	deviceName = regexp.MustCompile(`^((mqtt|iot)?(device|sensor|thing)(id|name|no|nr|number|serial|uuid)?|` +
		`mqtt(client)?id|mqttclient|client(name|identifier))$`)
	hardwareName = regexp.MustCompile(`^(serial(no|nr|number)?|sn|imei|mac(addr|address)?|[ug]uid|(dev)?eui|hostname|identifier)$`)
	// A possibleName is as often a tag's key, as in site_id.
	possibleName = regexp.MustCompile(`(?i:^(name|host|node|worker|asset|gateway|unit|machine|meter)(id)?$|[ _-](id|name)$)|[a-z]I[dD]$`)
)

// bare is a name without its case, spaces, dashes and underscores.
func bare(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune("-_", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// idRank says how surely one of the manual's names means the client id: 0 for any other name.
func idRank(name string) int {
	return 1 + slices.Index([]string{"id", idHeader, "clientid"}, bare(name))
}

func namesDevice(name string) bool { return deviceName.MatchString(strings.Trim(bare(name), "#.")) }

func likelyID(name string) bool {
	return idRank(name) > 0 || namesDevice(name) || hardwareName.MatchString(strings.Trim(bare(name), "#."))
}

// competes reports whether a column is as likely to hold the ids as the best one.
// Beside "client_id", a "client" is a customer, an "id" a row number and a "serial" a tag.
func competes(name, best string) bool {
	if bare(best) == "clientid" {
		return namesDevice(name)
	}
	return likelyID(name)
}

// findID returns the position of the client id among a header's names, or -1 if
// they do not tell. first is the position to take if none is among the manual's names.
func (t *table) findID(names []string, first int) (int, error) {
	if t.idColumn != "" {
		return findNamed(names, t.idColumn)
	}
	best, bestRank := first, 0
	for i, name := range names {
		if rank := idRank(name); rank > bestRank {
			best, bestRank = i, rank
		}
	}
	if best < 0 {
		return -1, nil
	}
	for i, name := range names {
		switch {
		case i == best:
		case bare(name) == bare(names[best]):
			return 0, fmt.Errorf("the client id's name is repeated, as %.80q and %.80q; rename or delete one", names[best], name)
		case competes(name, names[best]) && !t.exported:
			return 0, twoLikely(names[min(i, best)], names[max(i, best)])
		}
	}
	if !likelyID(names[best]) && !possibleName.MatchString(names[best]) {
		return -1, nil
	}
	return best, nil
}

func twoLikely(one, other string) error {
	return fmt.Errorf("the client id could be in %.80q or in %.80q; %s", one, other, idColumnHint)
}

// findNamed prefers the exact spelling, so that either of "ID" and "id" can be chosen.
func findNamed(names []string, wanted string) (int, error) {
	if i := slices.Index(names, wanted); i >= 0 {
		return i, nil
	}
	var found []int
	for i, name := range names {
		if name != "" && bare(name) == bare(wanted) {
			found = append(found, i)
		}
	}
	switch len(found) {
	case 0:
		return 0, fmt.Errorf("--id-column is %.80q, which is not among the names %.300s", wanted, fmt.Sprintf("%q", names))
	case 1:
		return found[0], nil
	}
	return 0, twoLikely(names[found[0]], names[found[1]])
}

// An idChoice is the column that was taken as the client id, unasked.
type idChoice struct {
	line     int
	names    []string
	position int
}

// review judges the choice by the ids that it has given, since no list of names is complete.
func (t *table) review() *fault {
	c := t.choice
	if c == nil || t.exported || len(t.clients) == 0 {
		return nil
	}
	name, numbers, counting, spaces := c.names[c.position], true, len(t.clients) > 1, false
	if bare(name) == "clientid" {
		return nil
	}
	start, _ := strconv.Atoi(t.clients[0].Client)
	for i, row := range t.clients {
		numbers = numbers && strings.Trim(row.Client, "0123456789") == ""
		counting = counting && numbers && row.Client == strconv.Itoa(start+i)
		spaces = spaces || strings.Contains(row.Client, " ")
	}
	for i, other := range c.names {
		if i != c.position && counting && bare(name) == "id" && possibleName.MatchString(other) {
			return &fault{c.line, twoLikely(name, other)}
		}
	}
	if numbers || spaces || idRank(name) == 0 || slices.ContainsFunc(c.names[:c.position], isFilled) {
		t.notes = append(t.notes, note{c.line, fmt.Sprintf("the client ids are taken from %.80q, starting with %.80q. If that is wrong, %s.",
			name, t.clients[0].Client, idColumnHint)})
	}
	return nil
}

// isExport reports whether a CSV file begins as a Writer begins one. Its ids are then
// in the first column, even if it is from a release that wrote a key such as device_id
// plainly. Excel writes the byte order mark too, but ends its lines with CR LF.
func isExport(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // a pipe can be read only once
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	line, _ := bufio.NewReader(file).ReadString('\n') // the file's size has been checked
	return strings.HasPrefix(line, byteOrderMark+idHeader+",") && !strings.Contains(line, "\r")
}
