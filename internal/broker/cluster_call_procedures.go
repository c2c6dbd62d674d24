package broker

import (
	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
)

// procedures is all that one node can ask of another. Each speaks only of the node
// that runs it. Nodes of different versions share the names and the JSON.
type procedures struct {
	status       procedure[struct{}, api.Status]
	backlogs     procedure[struct{}, map[uint32]backlog]
	awaitRemoval procedure[string, struct{}]
	drain        procedure[struct{}, struct{}]
	awaitDrain   procedure[uint32, struct{}]

	vitals      procedure[survey[struct{}], []*vitals]
	successions procedure[survey[struct{}], []*api.Succession]
	queue       procedure[queueRequest, queueStretch]
	trace       procedure[traceRequest, []api.TraceEvent]

	kick, end, purge, release procedure[selection, tally]
	handOver                  procedure[string, api.Succession]

	endpoints      procedure[survey[struct{}], []*EndpointInfo]
	changeEndpoint procedure[endpointChange, struct{}]

	route procedure[api.Question, routing]
	judge procedure[survey[api.Question], []*api.Decision]

	replaceTags procedure[tagReplacement, struct{}]
	patchTags   procedure[tagPatch, tag.Set]
	moveTags    procedure[api.TagMove, struct{}]
	assign      procedure[termChange, struct{}]

	gaps    procedure[string, api.Page[publisherGap]]
	traffic procedure[api.TagQuery, api.Page[traffic]]

	automaticBans procedure[api.BanQuery, api.Page[admission.Ban]]
	findBan       procedure[string, *admission.Ban]
	pardon        procedure[admission.Ban, struct{}]
}

func (b *Broker) defineProcedures() procedures {
	return procedures{
		status:       define(b, "status", b.statusHere),
		backlogs:     define(b, "backlogs", b.backlogsHere),
		awaitRemoval: define(b, "await-removal", b.awaitRemovalHere),
		drain:        define(b, "drain", b.drainHere),
		awaitDrain:   define(b, "await-drain", b.awaitDrainHere),

		vitals:      define(b, "vitals", surveying(b, vitalsOf)),
		successions: define(b, "successions", surveying(b, successionOf)),
		queue:       define(b, "queue", b.queueHere),
		trace:       define(b, "trace", b.traceHere),

		kick:     define(b, "kick", changing(b, (*Worker).kick)),
		end:      define(b, "end", changing(b, (*Worker).discardSession)),
		purge:    define(b, "purge", changing(b, (*Worker).purge)),
		release:  define(b, "release", changing(b, (*Worker).standDown)),
		handOver: define(b, "hand-over", b.handOverHere),

		endpoints:      define(b, "endpoints", surveying(b, endpointOf)),
		changeEndpoint: define(b, "change-endpoint", b.changeEndpointHere),

		route: define(b, "route", b.routeHere),
		judge: define(b, "judge", b.judgeHere),

		replaceTags: define(b, "replace-tags", b.replaceTagsHere),
		patchTags:   define(b, "patch-tags", b.patchTagsHere),
		moveTags:    define(b, "move-tags", b.moveTagsHere),
		assign:      define(b, "assign", b.assignHere),

		gaps:    define(b, "gaps", b.gapsHere),
		traffic: define(b, "traffic", b.trafficHere),

		automaticBans: define(b, "automatic-bans", b.automaticBansHere),
		findBan:       define(b, "find-ban", b.findBanHere),
		pardon:        define(b, "pardon", b.pardonHere),
	}
}
