package workload

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

const (
	tagKey, tagValue = "region", "north"
	// holdPauses is the longest that the tag stays with one subscriber if the cluster answers,
	// in units of [Options.Pause].
	holdPauses = 50
)

// A mover is an operator who passes the publishers' tag back and forth between two
// subscribers, through any node. It waits for each answer however long that takes,
// so a move whose outcome is unknown is at least older than the next.
type mover struct {
	workload *Workload
	team     Team
	random   *rand.Rand
	from, to string
	// sure says that the last request was a success, so from has the tag on every node.
	sure  bool
	moves atomic.Int64
}

func (w *Workload) addTagged(random *rand.Rand) {
	team, filter := w.addTeam(Team{Name: "tagged", Bond: ByTag}), "$tag/"+tagKey+"/load/#"
	w.mover = &mover{
		workload: w, team: team, random: rand.New(rand.NewPCG(random.Uint64(), 0)),
		from: w.addMember(team, "0", random, filter).id, to: w.addMember(team, "1", random, filter).id,
	}
}

// Moves counts the moves of a tag that a broker has confirmed.
func (w *Workload) Moves() int {
	if w.mover == nil {
		return 0
	}
	return int(w.mover.moves.Load())
}

func (m *mover) setUp(ctx context.Context) {
	w, tags := m.workload, map[string]string{tagKey: tagValue}
	table := map[string]map[string]string{m.from: tags}
	for _, p := range w.publishers {
		table[p.id] = tags
	}
	status, answer := call(ctx, &w.http, w.options.API()[0]+"/api/v1/tags", table)
	if m.sure = status == http.StatusNoContent; !m.sure {
		w.fail("setting the tags was answered with %d %s", status, answer)
	}
}

func (m *mover) run(ctx context.Context) {
	for w := m.workload; ctx.Err() == nil && w.Err() == nil; rest(ctx, m.random, retryWait+holdPauses*w.options.Pause) {
		if urls := w.options.API(); len(urls) > 0 {
			m.move(ctx, urls[m.random.IntN(len(urls))])
		}
	}
}

func (m *mover) move(ctx context.Context, url string) {
	w := m.workload
	visit := Visit{Client: m.to, Node: url, Team: m.team}
	w.recorder.record(Event{Kind: Moving, Visit: visit})
	status, answer := call(ctx, &w.http, url+"/api/v1/tags/move", api.TagMove{Key: tagKey, Values: []string{tagValue}, From: m.from, To: m.to})
	switch {
	case status == http.StatusNoContent:
		w.recorder.record(Event{Kind: Moved, Visit: visit})
		m.moves.Add(1)
		m.from, m.to = m.to, m.from
	case status == http.StatusConflict && !m.sure: // An earlier try has taken effect.
		m.from, m.to = m.to, m.from
	case status != 0 && status != http.StatusServiceUnavailable:
		w.fail("%s moving the tag to %s was answered with %d %s", time.Now().Format(TimeFormat), visit, status, answer)
	}
	m.sure = status == http.StatusNoContent
}

// call posts JSON. The status is 0 if no answer came.
func call[Body any](ctx context.Context, client *http.Client, url string, body Body) (status int, answer string) {
	encoded, _ := json.Marshal(body) // It holds only strings.
	return send(ctx, client, http.MethodPost, url, encoded)
}

func send(ctx context.Context, client *http.Client, method, url string, body []byte) (status int, answer string) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body) // only for an error
	return response.StatusCode, string(text)
}
