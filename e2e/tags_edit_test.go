package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestEditsToOneClientAtDifferentNodesAllHold(t *testing.T) {
	cluster, nodes, operators := serveOperated(t)
	const edits = 24
	atOnce := func(count int, request func(i int) (method, route, body string)) {
		t.Helper()
		var running sync.WaitGroup
		for i := range count {
			running.Go(func() {
				method, route, body := request(i)
				if status, answer := nodes[i%len(nodes)].Request(method, "/api/v1/"+route, body); status/100 != 2 {
					t.Errorf("%s %s %s: %d %s", method, route, body, status, answer)
				}
			})
		}
		running.Wait()
	}
	tagsOf := func(id string) map[string][]string {
		return readAPI[map[string][]string](operators[1], "GET clients/"+id+"/tags", "")
	}

	// Each of many workers gives its value to one.
	atOnce(edits, func(i int) (string, string, string) {
		return "PUT", fmt.Sprintf("clients/w%d/tags", i), fmt.Sprintf(`{"line":%d}`, i)
	})
	atOnce(edits, func(i int) (string, string, string) {
		return "POST", "tags/move", fmt.Sprintf(`{"key":"line","values":["%d"],"from":"w%[1]d","to":"w"}`, i)
	})
	expectSame(t, "the values that were moved", len(tagsOf("w")["line"]), edits)

	// A client's successors, offer and tag keys are one row too.
	terms := [][2]string{{"successors", `{"successors":["spare"]}`}, {"offer", `{}`}, {"tag-keys", `["line"]`}}
	route := func(i int) string { return fmt.Sprintf("clients/c%d/%s", i/len(terms), terms[i%len(terms)][0]) }
	atOnce(edits, func(i int) (string, string, string) { return "PUT", route(i), terms[i%len(terms)][1] })
	for i := range edits {
		operators[2].expect(http.StatusOK, "GET "+route(i), "")
	}

	atOnce(edits, func(i int) (string, string, string) {
		return "PATCH", "clients/w/tags", fmt.Sprintf(`{"set":{"k%d":"v"},"remove":{"line":["%[1]d"]}}`, i)
	})
	expectSame(t, "the keys, and the values left", []int{len(tagsOf("w")), len(tagsOf("w")["line"])}, []int{edits, 0})
	operators[2].refused(http.StatusConflict, "PATCH clients/w/tags", `{"set":{"new":"v"},"remove":{"line":null}}`, `no key "line"`)

	cluster.Kill(nodes[0]) // the coordinator, or else one that it must outwait
	operators[1].sees("PATCH clients/w/tags", `{"remove":{"k0":null}}`, `{"k0":null,"k1":["v"],"new":null}`)
}

func TestTagCommandsAtOnceAllHold(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t)
	succeed(t, server, "tags", "set", "w", "line=0,1,2,3,4,5")
	var commands []*mqtttest.Process
	for i := range 6 {
		for _, args := range [][]string{{"set", "w", fmt.Sprintf("k%d=v", i)}, {"rm", "w", fmt.Sprint("line=", i)}} {
			commands = append(commands, mqtttest.RunCommand(t, mqtttest.Command(t, append([]string{"tags", "--server", server.HTTP}, args...)...)))
		}
	}
	for _, command := range commands {
		command.Succeed()
	}
	expectSame(t, "the tags", succeed(t, server, "tags", "get", "w"), "w: k0=v k1=v k2=v k3=v k4=v k5=v\n")
}

func TestTagExportIsOfOneInstant(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t, "--durability", "memory")
	u := newAPIUser(t, &server.Endpoints)
	var rows strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&rows, `"m%d":{"line":1},`, i)
	}
	u.do("POST tags", "{"+rows.String()+`"a":{"region":"north"}}`)

	// The value goes to and fro between the table's first row and its last.
	for range 5 {
		export := mqtttest.RunCommand(t, mqtttest.Command(t, "tags", "export", "--server", server.HTTP))
		for !export.Exited() {
			for _, ends := range [][2]string{{"a", "z"}, {"z", "a"}} {
				move, _ := json.Marshal(api.TagMove{Key: "region", Values: []string{"north"}, From: ends[0], To: ends[1]})
				u.do("POST tags/move", string(move))
			}
		}
		expectSame(t, "the rows with north", strings.Count(export.Succeed(), "north"), 1)
	}
}
