package rpc

import (
	"context"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

// A Survey asks a node one question about each of several sessions, for what
// their remote sessions do not know. The reply has an answer for each subject, which is
// nil if the session is not there.
type Survey[Question any] struct {
	Question Question  `json:"question"`
	Subjects []Subject `json:"subjects"`
}

// A Subject is a session, or one of its subscriptions.
type Subject struct {
	Session session.ID `json:"lineage"`
	Filter  string     `json:"filter,omitempty"`
}

// SubjectHere returns nil unless this node is the session's home.
func (b *Service) SubjectHere(s Subject) *broker.Session {
	if c := b.Peering.Find(s.Session); c != nil {
		return c.Local()
	}
	return nil
}

// Surveying makes the procedure that answers a survey which needs no question.
func Surveying[Answer any](b *Service, answer func(*broker.Worker, *broker.Session) Answer) func(context.Context, Survey[struct{}]) ([]*Answer, error) {
	return func(_ context.Context, s Survey[struct{}]) ([]*Answer, error) {
		answers := make([]*Answer, len(s.Subjects))
		b.Broker.View(func(w *broker.Worker) {
			for i, asked := range s.Subjects {
				if c := b.SubjectHere(asked); c != nil {
					answers[i] = new(answer(w, c))
				}
			}
		})
		return answers, nil
	}
}

// A Poll gathers the subjects of surveys, each with what to do with its answer.
type Poll[Answer any] []polled[Answer]

type polled[Answer any] struct {
	Subject
	take func(Answer)
}

// Add includes a session, if it is on another node that can be asked.
func (p *Poll[Answer]) Add(c *broker.Subscriber, take func(Answer)) {
	if c.Remote() != nil && !peering.Unreachable(c) {
		*p = append(*p, polled[Answer]{Subject{Session: c.SessionID.Base()}, take})
	}
}

// AddSubject includes one, wherever its session is.
func (p *Poll[Answer]) AddSubject(s Subject, take func(Answer)) {
	*p = append(*p, polled[Answer]{s, take})
}

// Conduct asks each subject's home. A session that has ended meanwhile gets no answer.
// If a home has gone down, it fails with ErrDown, for reread.
func Conduct[Question, Answer any](ctx context.Context, p Procedure[Survey[Question], []*Answer], question Question, open Poll[Answer]) error {
	return p.service.Follow(ctx, func() error {
		byHome, err := open.byHome(p.service)
		if err != nil {
			return err
		}
		open = nil
		for x, all := range byHome {
			for part := range slices.Chunk(all, walk.AtOnce) {
				s := Survey[Question]{Question: question}
				for _, one := range part {
					s.Subjects = append(s.Subjects, one.Subject)
				}
				answers, err := p.CallAtHome(ctx, x, s)
				if err != nil {
					return err
				}
				if len(answers) != len(part) {
					return fmt.Errorf("node %q has given %d answers to %d questions", x.Member().Name, len(answers), len(part))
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
			return peering.ErrMoving
		}
		return nil
	})
}

func (p Poll[Answer]) byHome(b *Service) (homes map[*peering.Conn]Poll[Answer], err error) {
	if len(p) == 0 {
		return nil, nil
	}
	homes = make(map[*peering.Conn]Poll[Answer])
	b.Broker.View(func(*broker.Worker) {
		for _, one := range p {
			if c := b.Peering.Find(one.Session); c != nil && err == nil {
				var x *peering.Conn
				if x, err = b.Peering.HomeOf(c); err != nil {
					err = &api.Error{Kind: ErrDown, Cause: err.Error()}
				}
				homes[x] = append(homes[x], one)
			}
		}
	})
	return homes, err
}
