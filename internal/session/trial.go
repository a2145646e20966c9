package session

import (
	"context"
	"fmt"
	"slices"
	"time"

	"haul/internal/wire"
	"haul/negotiate"
)

// referee carries out a client's negotiate.Trials: it dials and closes transports, and tells
// both ends which of them carry data. It belongs to the goroutine that chooses the transport.
type referee struct {
	client *Client
	trials *negotiate.Trials
	ranked []choice
	lineup negotiate.Lineup
	// dials has the transports whose Dial has been called and has not failed.
	dials map[string]*dialling
}

// dialling is a goroutine that runs a driver's Dial. It sets err before it closes done.
type dialling struct {
	stop context.CancelFunc
	done chan struct{}
	err  error
}

// dialWithTrials is the Dial of the transport that ranks first, with trials of others where they may do better.
// It returns when ctx ends, or with the error of that transport.
func (c *Client) dialWithTrials(ctx context.Context, first choice, ranked []choice) error {
	var choices []negotiate.Choice
	for _, next := range ranked {
		choices = append(choices, next.Choice)
	}
	trials := negotiate.NewTrials(c.rtt, first.Transport, choices)
	if !trials.Possible() || !c.PeerHas(wire.FeatureTrial) {
		return first.dialer.Dial(ctx, first.Transport)
	}
	r := &referee{client: c, trials: trials, ranked: ranked, lineup: trials.Lineup(), dials: make(map[string]*dialling)}
	defer r.close(ctx)
	r.dial(ctx, first.Transport)
	for ticker := c.NewTicker(maintainEvery); ticker.Wait(ctx); {
		name, err := r.takeFailure()
		switch {
		case err == nil || ctx.Err() != nil:
		case name == first.Transport:
			return err
		default:
			r.noteFailure(name, err)
		}
		r.report(trials.Observe(c.trialTotals()))
		r.follow(ctx, trials.Lineup())
	}
	return nil
}

func (r *referee) choice(name string) choice {
	return r.ranked[slices.IndexFunc(r.ranked, func(c choice) bool { return c.Transport == name })]
}

func (r *referee) dial(ctx context.Context, name string) {
	d, dialer := &dialling{done: make(chan struct{})}, r.choice(name).dialer
	ctx, d.stop = context.WithCancel(ctx)
	r.dials[name] = d
	go func() {
		defer close(d.done)
		d.err = dialer.Dial(ctx, name)
	}()
}

// hangUp ends a transport's Dial, which closes its lanes.
func (r *referee) hangUp(name string) {
	r.dials[name].stop()
	<-r.dials[name].done
	delete(r.dials, name)
}

// takeFailure returns a transport whose Dial has failed, if there is one, and forgets it.
func (r *referee) takeFailure() (string, error) {
	for name, d := range r.dials {
		select {
		case <-d.done:
			if d.err != nil {
				r.hangUp(name)
				return name, d.err
			}
		default:
		}
	}
	return "", nil
}

// noteFailure ends the trial of a transport. Only one that has won is worth a notice.
func (r *referee) noteFailure(name string, err error) {
	c := r.client
	if r.lineup.Carrier == name && r.lineup.Resting != negotiate.TCP {
		c.options.Notice(fallbackNotice(name, err))
	} else {
		c.options.Tuned(fmt.Sprintf("%s is not used: %v", name, err))
	}
	r.trials.Failed(name)
}

func (r *referee) report(result *negotiate.Result) {
	if result == nil {
		return
	}
	const megabit = 1e6 / 8
	r.client.options.Tuned(fmt.Sprintf("going on over %s, which carried %.0f Mb/s against %.0f Mb/s over %s",
		result.Winner, result.WinnerRate/megabit, result.LoserRate/megabit, result.Loser))
}

// follow makes the transports do what a lineup says.
func (r *referee) follow(ctx context.Context, next negotiate.Lineup) {
	c := r.client
	// More lanes of TCP would only get in the way of its rival. They are not put off for one that may be blocked.
	rivalLanes, _ := c.lanes.count(groupKey{next.Beside, mainPath})
	c.tcpHasRival.Store(next.Carrier == negotiate.TCP && rivalLanes > 0)
	if next == r.lineup {
		return
	}
	r.lineup = next
	c.trying.Store(&next.Carrier)
	if next.Beside == "" {
		c.nameCarriers(next.Carrier)
	} else {
		c.options.Tuned(fmt.Sprintf("trying %s beside %s", next.Beside, next.Carrier))
		c.nameCarriers(next.Carrier, next.Beside)
	}
	if next.Beside != "" && r.dials[next.Beside] == nil {
		r.dial(ctx, next.Beside)
	}
	for name := range r.dials {
		if name != next.Carrier && name != next.Beside && name != next.Resting {
			r.hangUp(name)
			r.choice(name).dialer.Decline()
		}
	}
}

// close ends all Dials. If the session goes on, its next transport begins without a trial.
func (r *referee) close(ctx context.Context) {
	for name := range r.dials {
		r.hangUp(name)
	}
	r.client.tcpHasRival.Store(false)
	if ctx.Err() == nil {
		r.client.nameCarriers()
	}
}

// onTrial reports whether a transport with lanes is only being tried, so that their loss is no news to the user.
func (c *Client) onTrial(name string) bool {
	chosen := c.trying.Load()
	return chosen != nil && *chosen != name
}

// InvitesTrial reports whether a job under auto would try the rival of a transport, by what this session has seen of that.
func (c *Client) InvitesTrial(name string) bool {
	own, peer := c.Totals()
	return c.PeerHas(wire.FeatureTrial) && (name != negotiate.TCP || own.Hindered+peer.Hindered > 0)
}

// nameCarriers tells both ends which transports carry data.
func (c *Client) nameCarriers(names ...string) {
	c.lanes.setCarriers(names)
	_ = c.SendUrgent(&wire.Message{Carriers: &wire.Carriers{Transports: names}}) // Only a frame that is too long fails here.
}

// trialTotals combines the totals of both ends, on the receiver's clock.
func (c *Client) trialTotals() negotiate.Totals {
	own, peer := c.Totals()
	sample := tunerSample(own, peer)
	totals := negotiate.Totals{
		Elapsed: sample.Elapsed, Elsewhere: sample.Elsewhere, Hindered: own.Hindered + peer.Hindered,
		Pending: own.State == wire.StateNetwork && peer.State == wire.StateNetwork,
		CPU:     [2]time.Duration{own.CPU, peer.CPU}, Arrived: make(map[string]int64), Open: c.lanes.openTransports(),
	}
	for _, count := range slices.Concat(own.Transports, peer.Transports) {
		totals.Arrived[count.Transport] += count.Received
	}
	return totals
}
