package peering

import "time"

// A batch of claims, or a round, costs much the same for few clients as for many, and more in a
// larger cluster. So where clients crowd, a node pauses between batches, and lets more of them gather.
const (
	// The pause is this for each peer and each client but the first, up to so many clients.
	pauseStep     = time.Millisecond
	maxPauseSteps = 10
	maxPause      = 40 * time.Millisecond
	// A batch with this many clients for each peer is large enough.
	enoughPerPeer = 64
)

// A crowd is the most clients that a recent batch has had. One that comes alone does not wait.
type crowd int

// pause takes the size of a batch, and says how long after its beginning the next may begin.
func (c *crowd) pause(clients, peers int) time.Duration {
	if *c = max(crowd(clients), *c*3/4); *c == 0 || clients >= enoughPerPeer*peers {
		return 0
	}
	return min(time.Duration(min(int(*c)-1, maxPauseSteps)*peers)*pauseStep, maxPause)
}

// inStep lengthens or shortens a pause by up to half, so that it ends at an offset past one of its
// multiples on the clock. Crowded nodes then act together, and each wakes once for several frames.
func inStep(began time.Time, pause, offset time.Duration) time.Duration {
	if pause == 0 {
		return 0
	}
	return began.Add(pause - offset).Round(pause).Add(offset).Sub(began)
}
