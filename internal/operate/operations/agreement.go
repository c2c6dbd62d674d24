package operations

import (
	"fmt"
	"strings"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/api"
)

// showDifferences names the nodes whose access files differ, for programs and in a notice.
func (o *Operations) showDifferences(shown *api.Cluster) {
	for _, d := range o.peering.AccessDifferences() {
		shown.AccessDifferences = append(shown.AccessDifferences, api.AccessDifference{Setting: d.Setting, Listener: d.Listener, Groups: d.Groups})
		file, versions, advice := d.Setting, make([]string, len(d.Groups)), "give them all the same file"
		if d.Listener != "" {
			file = fmt.Sprintf("%s of listener %q", d.Setting, d.Listener)
		}
		for i, names := range d.Groups {
			versions[i] = "on " + strings.ReplaceAll(strings.Trim(fmt.Sprintf("%q", names), "[]"), `" "`, `", "`)
		}
		if d.Setting == agreement.ACLFile {
			advice = "the messages that a node denies wait until all have the same file"
		}
		shown.Notices = append(shown.Notices, fmt.Sprintf("the nodes differ in %s, with one %s; %s", file, strings.Join(versions, " and another "), advice))
	}
}

// oddFiles says for each setting that is compared whether this node is one of those that differ.
func (o *Operations) oddFiles(self string) map[string]bool {
	odd := make(map[string]bool)
	for _, setting := range agreement.Settings() {
		odd[setting] = false
	}
	for _, d := range o.peering.AccessDifferences() {
		odd[d.Setting] = odd[d.Setting] || d.Odd(self)
	}
	return odd
}
