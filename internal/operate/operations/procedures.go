package operations

import (
	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/operate/rebalance"
)

// procedures is all that one node can ask of another for an operator. Each speaks only of the node
// that runs it. Nodes of different versions share the names and the JSON.
type procedures struct {
	status       rpc.Procedure[struct{}, nodeStatus]
	holdings     rpc.Procedure[struct{}, holdings]
	awaitRemoval rpc.Procedure[string, struct{}]
	drain        rpc.Procedure[struct{}, struct{}]
	awaitDrain   rpc.Procedure[uint32, struct{}]
	reload       rpc.Procedure[struct{}, api.NodeReload]

	client      rpc.Procedure[string, *api.Client]
	clients     rpc.Procedure[api.ClientQuery, api.Page[*api.Client]]
	parkedFor   rpc.Procedure[[]string, map[string]int]
	users       rpc.Procedure[userQuery, api.Page[api.User]]
	vitals      rpc.Procedure[rpc.Survey[struct{}], []*vitals]
	successions rpc.Procedure[rpc.Survey[struct{}], []*api.Succession]
	queue       rpc.Procedure[queueRequest, queueStretch]
	trace       rpc.Procedure[traceRequest, []api.TraceEvent]

	kick, end, purge, release rpc.Procedure[rpc.Selection, rpc.Tally]
	handOver                  rpc.Procedure[string, api.Succession]

	route  rpc.Procedure[api.Question, verdicts]
	fanOut rpc.Procedure[api.Question, verdicts]
	judge  rpc.Procedure[rpc.Survey[api.Question], []*api.Decision]

	replaceTags rpc.Procedure[tagReplacement, struct{}]
	patchTags   rpc.Procedure[tagPatch, tag.Set]
	moveTags    rpc.Procedure[api.TagMove, struct{}]
	assign      rpc.Procedure[termChange, struct{}]

	deadLetters    rpc.Procedure[deadLetterQuery, api.Page[listedLetter]]
	deadLetterKeys rpc.Procedure[string, []string]
	remove         rpc.Procedure[removal, removed]

	gaps    rpc.Procedure[string, api.Page[publisherGap]]
	traffic rpc.Procedure[api.TagQuery, api.Page[traffic]]

	automaticBans rpc.Procedure[api.BanQuery, api.Page[admission.Ban]]
	findBan       rpc.Procedure[string, *admission.Ban]
	pardon        rpc.Procedure[admission.Ban, struct{}]

	editAccounts              rpc.Procedure[accountEdit, struct{}]
	removeAccount, removeRole rpc.Procedure[string, struct{}]
	setToken                  rpc.Procedure[tokenChange, bool]

	rebalance rpc.Procedure[rebalance.Order, rebalance.Reply]
}

func defineProcedures(s *rpc.Service, o *Operations) procedures {
	return procedures{
		status:       rpc.Define(s, "status", o.statusHere),
		holdings:     rpc.Define(s, "holdings", o.holdingsHere),
		awaitRemoval: rpc.Define(s, "await-removal", o.awaitRemovalHere),
		drain:        rpc.Define(s, "drain", o.drainHere),
		awaitDrain:   rpc.Define(s, "await-drain", o.awaitDrainHere),
		reload:       rpc.Define(s, "reload", o.reloadHere),

		client:      rpc.Define(s, "client", o.clientHere),
		clients:     rpc.Define(s, "clients", o.clientsHere),
		parkedFor:   rpc.Define(s, "parked-for", o.parkedForHere),
		users:       rpc.Define(s, "users", o.usersHere),
		vitals:      rpc.Define(s, "vitals", rpc.Surveying(s, o.vitalsOf)),
		successions: rpc.Define(s, "successions", rpc.Surveying(s, o.successionHere)),
		queue:       rpc.Define(s, "queue", o.queueHere),
		trace:       rpc.Define(s, "trace", o.traceHere),

		kick:     rpc.Define(s, "kick", rpc.Changing(s, kick)),
		end:      rpc.Define(s, "end", rpc.Changing(s, discardSession)),
		purge:    rpc.Define(s, "purge", rpc.Changing(s, purge)),
		release:  rpc.Define(s, "release", rpc.Changing(s, endHandOver)),
		handOver: rpc.Define(s, "hand-over", o.handOverHere),

		route:  rpc.Define(s, "route", o.routeHere),
		fanOut: rpc.Define(s, "fan-out", o.fanOutHere),
		judge:  rpc.Define(s, "judge", o.judgeHere),

		replaceTags: rpc.Define(s, "replace-tags", o.replaceTagsHere),
		patchTags:   rpc.Define(s, "patch-tags", o.patchTagsHere),
		moveTags:    rpc.Define(s, "move-tags", o.moveTagsHere),
		assign:      rpc.Define(s, "assign", o.assignHere),

		deadLetters:    rpc.Define(s, "dead-letters", o.deadLettersHere),
		deadLetterKeys: rpc.Define(s, "dead-letter-keys", o.deadLetterKeysHere),
		remove:         rpc.Define(s, "remove", o.removeHere),

		gaps:    rpc.Define(s, "gaps", o.gapsHere),
		traffic: rpc.Define(s, "traffic", o.trafficHere),

		automaticBans: rpc.Define(s, "automatic-bans", o.automaticBansHere),
		findBan:       rpc.Define(s, "find-ban", o.findBanHere),
		pardon:        rpc.Define(s, "pardon", o.pardonHere),

		editAccounts:  rpc.Define(s, "edit-accounts", o.editAccountsHere),
		removeAccount: rpc.Define(s, "remove-account", o.removeAccountHere),
		removeRole:    rpc.Define(s, "remove-role", o.removeRoleHere),
		setToken:      rpc.Define(s, "set-token", o.setTokenHere),

		rebalance: rpc.Define(s, "rebalance", o.rebalanceHere),
	}
}
