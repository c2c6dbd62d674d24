package admission

import "time"

// A Ticket is one live connection's place in a Table. A nil Ticket is unlimited.
type Ticket struct {
	table         *Table
	user, address *account // either may be nil
	released      bool
}

// Publish takes one publish from the rates of the connection's user and address,
// and returns 0. If either has none left it takes nothing, and returns how long
// to stop reading from the client. It may be called from any goroutine, at the
// same time as any method of the Table.
func (t *Ticket) Publish(now time.Time) time.Duration {
	if t == nil {
		return 0
	}
	return t.publish(1, now)
}

// Publish is [Ticket.Publish] for a publisher that has no connection. Its messages
// pass together if one would, and the rates are then owed the rest.
func (t *Table) Publish(who Who, messages int, now time.Time) time.Duration {
	passing := Ticket{table: t, user: t.users.open(who.User), address: t.addresses.open(who.host())}
	return passing.publish(messages, now)
}

// LimitsPublishing reports whether any publish rate is set.
func (l *Limits) LimitsPublishing() bool {
	return max(l.PublishRatePerUser, l.PublishRatePerAddress) > 0
}

func (t *Ticket) publish(messages int, now time.Time) time.Duration {
	limits := t.table.limits.Load()
	var unmetered bucket
	user, address := &unmetered, &unmetered
	userRate, addressRate := 0, 0
	if t.user != nil && limits.PublishRatePerUser > 0 {
		t.user.mu.Lock()
		defer t.user.mu.Unlock()
		user, userRate = &t.user.publishes, limits.PublishRatePerUser
	}
	if t.address != nil && limits.PublishRatePerAddress > 0 {
		t.address.mu.Lock()
		defer t.address.mu.Unlock()
		address, addressRate = &t.address.publishes, limits.PublishRatePerAddress
	}
	wait := max(user.wait(userRate, now), address.wait(addressRate, now))
	for ; wait == 0 && messages > 0; messages-- {
		user.take(userRate, now)
		address.take(addressRate, now)
	}
	return wait
}
