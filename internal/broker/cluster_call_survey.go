package broker

import (
	"context"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
)

// A survey asks a node one question about each of several sessions, for what
// their ghosts do not know. The reply has an answer for each subject, which is
// nil if the session is not there.
type survey[Question any] struct {
	Question Question  `json:"question"`
	Subjects []subject `json:"subjects"`
}

// A subject is a session, or one of its subscriptions.
type subject struct {
	Lineage session.ID `json:"lineage"`
	Filter  string     `json:"filter,omitempty"`
}

// subjectHere returns nil unless this node is the session's home.
func (b *Broker) subjectHere(s subject) *client {
	if c := b.cluster.seats[s.Lineage]; c != nil && c.ghost == nil {
		return c
	}
	return nil
}

// surveying makes the procedure that answers a survey which needs no question.
func surveying[Answer any](b *Broker, answer func(*Broker, *client) Answer) func(context.Context, survey[struct{}]) ([]*Answer, error) {
	return func(_ context.Context, s survey[struct{}]) ([]*Answer, error) {
		answers := make([]*Answer, len(s.Subjects))
		b.sharing(func(*Worker) {
			for i, asked := range s.Subjects {
				if c := b.subjectHere(asked); c != nil {
					answers[i] = new(answer(b, c))
				}
			}
		})
		return answers, nil
	}
}

// A poll gathers the subjects of surveys, each with what to do with its answer.
type poll[Answer any] []polled[Answer]

type polled[Answer any] struct {
	subject
	take func(Answer)
}

// add includes a session, if it is on another node that can be asked.
func (p *poll[Answer]) add(c *client, take func(Answer)) {
	if c.ghost != nil && !c.stranded() {
		*p = append(*p, polled[Answer]{subject{Lineage: c.SessionID.Base()}, take})
	}
}

// conduct asks each subject's home. A session that has ended meanwhile gets no answer.
// If a home has gone down, it fails with errDown, for reread.
func conduct[Question, Answer any](ctx context.Context, p procedure[survey[Question], []*Answer], question Question, open poll[Answer]) error {
	return p.broker.follow(ctx, func() error {
		byHome, err := open.byHome(p.broker)
		if err != nil {
			return err
		}
		open = nil
		for x, all := range byHome {
			for part := range slices.Chunk(all, visitsAtOnce) {
				s := survey[Question]{Question: question}
				for _, one := range part {
					s.Subjects = append(s.Subjects, one.subject)
				}
				answers, err := p.callAtHome(ctx, x, s)
				if err != nil {
					return err
				}
				if len(answers) != len(part) {
					return fmt.Errorf("node %q has given %d answers to %d questions", x.member.Name, len(answers), len(part))
				}
				for i, answer := range answers {
					if answer != nil {
						part[i].take(*answer)
					} else {
						open = append(open, part[i])
					}
				}
			}
		}
		if len(open) > 0 {
			return errMoving
		}
		return nil
	})
}

func (p poll[Answer]) byHome(b *Broker) (homes map[*peerConn]poll[Answer], err error) {
	if len(p) == 0 {
		return nil, nil
	}
	homes = make(map[*peerConn]poll[Answer])
	b.sharing(func(*Worker) {
		for _, one := range p {
			if c := b.cluster.seats[one.Lineage]; c != nil && err == nil {
				var x *peerConn
				if x, err = b.home(c); err != nil {
					err = &api.Error{Kind: errDown, Cause: err.Error()}
				}
				homes[x] = append(homes[x], one)
			}
		}
	})
	return homes, err
}
