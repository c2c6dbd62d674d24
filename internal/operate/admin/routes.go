package admin

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/probe"
)

const metricsPath = "/metrics"

// A route is one operation of openapi.json.
type route struct {
	method string
	// path has at most two {variables}, each of which stands for a whole segment.
	path   string
	handle handler
	// query names the parameters that it takes.
	query []string
	// role is the least that may use it. A public route needs none.
	role   tokens.Role
	public bool
}

func (s *Server) allRoutes() []route {
	const (
		get, put, post, remove  = http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete
		viewer, operator, admin = tokens.Viewer, tokens.Operator, tokens.Admin

		client = "/clients/{id}"
	)
	v1 := func(role tokens.Role, method, path string, handle handler, query ...string) route {
		if method == get {
			handle = whileAdmitted(handle)
		}
		return route{role: role, method: method, path: "/api/v1" + path, handle: handle, query: query}
	}
	list := func(role tokens.Role, path string, handle handler, query ...string) route {
		return v1(role, get, path, current(handle), append(query, "limit", "after")...)
	}
	return []route{
		{method: get, path: "/healthz", handle: sayOK, public: true},
		{method: get, path: "/readyz", handle: checkReady, public: true},
		{method: get, path: metricsPath, handle: s.metrics(), role: tokens.Metrics},
		v1(viewer, get, "/openapi.json", describeAPI),
		v1(viewer, get, "/status", answers(s.status)),
		v1(admin, get, "/backup", s.backup),
		v1(admin, post, "/reload", answers(reloadNodes)),
		v1(viewer, get, "/cluster", answers(getCluster)),
		v1(admin, post, "/cluster/recover", answers(recoverCluster)),
		v1(operator, post, "/cluster/rebalance", whileAdmitted(rebalance)),
		v1(admin, remove, "/cluster/nodes/{name}", acts(removeNode)),
		v1(operator, post, "/cluster/nodes/{name}/drain", acts(drainNode)),

		list(viewer, "/clients", answers(listClients), "search", "user", "online"),
		v1(viewer, get, client, current(answers(getClient))),
		v1(operator, remove, client, current(acts(endSession))),
		v1(operator, remove, client+"/connection", current(acts(kick))),
		v1(viewer, get, client+"/trace", current(trace)),
		list(viewer, "/users", answers(listUsers), "search", "connections"),
		v1(viewer, get, "/users/{name}", current(answers(getUser))),

		list(admin, "/tokens", answers(listTokens)),
		v1(admin, post, "/tokens", s.addToken),
		v1(admin, get, "/tokens/{name}", current(answers(s.getToken))),
		v1(admin, put, "/tokens/{name}", s.addToken),
		v1(admin, remove, "/tokens/{name}", acts(s.removeToken)),
		v1(admin, get, "/audit", answers(s.listAudit), "kind", "search", "limit", "after"),

		list(viewer, "/bans", answers(listBans), "search"),
		v1(operator, post, "/bans", addBan),
		v1(operator, remove, "/bans/{id}", acts(removeBan)),

		list(admin, "/accounts", answers(listAccounts), "search", "role"),
		v1(admin, post, "/accounts", acts(putAccounts)),
		v1(admin, get, "/accounts/{name}", current(answers(getAccount))),
		v1(admin, put, "/accounts/{name}", takes(putAccount)),
		v1(admin, http.MethodPatch, "/accounts/{name}", takes(patchAccount)),
		v1(admin, remove, "/accounts/{name}", acts(removeAccount)),
		list(admin, "/roles", answers(listRoles), "search"),
		v1(admin, get, "/roles/{name}", current(answers(getRole))),
		v1(admin, put, "/roles/{name}", takes(putRole)),
		v1(admin, remove, "/roles/{name}", acts(removeRole)),

		list(viewer, client+"/queue", answers(listQueue)),
		v1(operator, remove, client+"/queue", current(answers(purgeQueue))),
		v1(operator, remove, client+"/queue/{message}", current(answers(removeQueued))),
		list(viewer, "/dead-letters", answers(listDeadLetters)),
		list(viewer, client+"/dead-letters", answers(listDeadLetters)),
		v1(operator, post, client+"/dead-letters/retry", current(answers(retryDeadLetters))),
		v1(operator, remove, client+"/dead-letters", current(answers(removeDeadLetters))),
		v1(operator, remove, client+"/dead-letters/{message}", current(answers(removeDeadLetter))),
		v1(viewer, get, client+"/max-deliveries", current(answers(getMaxDeliveries))),
		v1(operator, put, client+"/max-deliveries", takes(putMaxDeliveries)),
		v1(operator, remove, client+"/max-deliveries", acts(clearMaxDeliveries)),
		list(viewer, "/retained", answers(listRetained), "filter"),
		v1(operator, remove, "/retained", current(answers(deleteRetained)), "filter"),
		v1(viewer, post, "/explain", current(takes(explain))),
		v1(operator, post, "/publish", current(acts(publish))),
		v1(viewer, get, "/watch", current(s.watch), "filter"),

		v1(viewer, get, client+"/successors", current(answers(getSuccessors))),
		v1(operator, put, client+"/successors", takes(putSuccessors)),
		v1(operator, remove, client+"/successors", acts(clearSuccessors)),
		v1(viewer, get, client+"/offer", current(answers(getOffer))),
		v1(operator, put, client+"/offer", takes(putOffer)),
		v1(operator, remove, client+"/offer", acts(clearOffer)),
		v1(operator, post, client+"/hand-over", current(answers(handOver))),
		v1(operator, remove, client+"/hand-over", current(acts(release))),
		list(viewer, "/successions", answers(listSuccessions), "search", "state", "uncovered"),

		v1(viewer, get, client+"/tags", current(answers(getTags))),
		v1(operator, put, client+"/tags", takes(putTags)),
		v1(operator, http.MethodPatch, client+"/tags", takes(patchTags)),
		v1(operator, remove, client+"/tags", acts(clearTags)),
		v1(viewer, get, client+"/tag-keys", current(answers(getTagKeys))),
		v1(operator, put, client+"/tag-keys", takes(putTagKeys)),
		v1(operator, remove, client+"/tag-keys", acts(clearTagKeys)),
		list(viewer, "/tags", answers(listTags), "key", "value"),
		v1(viewer, get, "/tags/export", current(exportTags), "key", "value"),
		v1(operator, post, "/tags", acts(editTags)),
		v1(operator, post, "/tags/move", acts(moveTags)),
		v1(operator, post, "/tags/balance", current(takes(balanceTags))),
		list(viewer, "/tags/coverage", answers(listGaps)),

		list(viewer, "/webhooks", answers(listWebhooks)),
		v1(viewer, get, "/webhooks/{id}", current(answers(getWebhook))),
		v1(admin, put, "/webhooks/{id}", current(takes(putWebhook))),
		v1(operator, remove, "/webhooks/{id}", current(acts(removeWebhook))),

		list(viewer, "/bridges", answers(listBridges)),
		v1(viewer, get, "/bridges/{id}", current(answers(getBridge))),
		v1(admin, put, "/bridges/{id}", current(answers(putBridge))),
		v1(operator, remove, "/bridges/{id}", current(acts(removeBridge))),
	}
}

// find returns a call's route, and fills in its variables. An http.ServeMux would not
// do: it redirects the ids "." and "..", and does not match the id "/".
func (s *Server) find(c *call) (route, error) {
	path := c.escapedPath()
	var allowed []string
	for _, r := range s.routes {
		variables, matches := r.match(path)
		if !matches {
			continue
		}
		// Some health checkers ask with HEAD or OPTIONS.
		if r.method == c.Method || r.public && probe.Asks(c.Request) || r.path == metricsPath && c.Method == http.MethodHead {
			c.id, c.message = variables[0], variables[1]
			return r, nil
		}
		allowed = append(allowed, r.method)
	}
	if len(allowed) == 0 {
		return route{}, api.Problemf(http.StatusNotFound, "there is no route %.200q; /api/v1/openapi.json lists them, and a / in an id is written %%2F", path)
	}
	slices.Sort(allowed)
	methods := strings.Join(allowed, ", ")
	c.out.Header().Set("Allow", methods)
	return route{}, api.Problemf(http.StatusMethodNotAllowed, "this route takes %s", methods)
}

func (r *route) match(path string) (variables [2]string, matches bool) {
	count := 0
	for wanted, more := r.path, true; more; {
		var pattern, segment string
		var goesOn bool
		pattern, wanted, more = strings.Cut(wanted, "/")
		if segment, path, goesOn = strings.Cut(path, "/"); goesOn != more {
			return variables, false
		}
		if strings.HasPrefix(pattern, "{") {
			value, err := url.PathUnescape(segment)
			if err != nil || value == "" {
				return variables, false
			}
			variables[count], count = value, count+1
		} else if segment != pattern {
			return variables, false
		}
	}
	return variables, true
}
