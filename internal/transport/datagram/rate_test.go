package datagram

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/lab/check"
	"haul/pipeline"
)

const (
	ms = time.Millisecond
	// megabit is in bytes a second.
	megabit = 1e6 / 8
)

// scene is flows that share one link, in virtual time.
type scene struct {
	*network
	t     *testing.T
	ctx   context.Context
	pool  *pipeline.Pool
	tasks sync.WaitGroup
	// ports are the sending ends of all jobs' lanes.
	ports []*fakePort
}

func withScene(t *testing.T, p path, test func(*scene)) {
	t.Run(fmt.Sprintf("%v,%.0fMb,queue=%v,loss=%g", p.rtt, p.bytesPerSecond/megabit, p.queue, p.loss), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			pool, err := pipeline.NewPool(4 << 30)
			check.Must(t, err)
			defer pool.Close()
			ctx, stop := context.WithCancel(t.Context())
			s := &scene{network: newNetwork(p, 1), t: t, ctx: ctx, pool: pool}
			defer s.tasks.Wait()
			defer stop()
			test(s)
		})
	})
}

// total returns how many bytes a flow has carried so far.
type total func() int64

// startJob sends without end, on lanes that share a group.
func (s *scene) startJob() (arrived, sent total) {
	const lanes = 4
	out, err := s.pool.NewRing(s.ctx, pipeline.Marks{Low: 2, High: 4})
	check.Must(s.t, err)
	in, err := s.pool.NewRing(s.ctx, pipeline.Marks{Low: 2, High: 4})
	check.Must(s.t, err)
	senders, receivers, config := NewGroup(s.out.rtt), NewGroup(s.out.rtt), Config{MTU: 1500, Trusted: true}
	var ports [lanes]*fakePort
	var ends [lanes]*Receiver
	for i := range lanes {
		near, far := s.connect()
		sender, receiver := senders.NewSender(near, config), receivers.NewReceiver(far, config)
		ports[i], ends[i], s.ports = near, receiver, append(s.ports, near)
		s.tasks.Go(func() { _ = receiver.Receive(in) })
		s.tasks.Go(func() {
			for slot, err := out.Take(); err == nil; slot, err = out.Take() {
				slot.Len = pipeline.Payload
				if err := sender.Send(slot); err != nil {
					return
				}
			}
		})
		s.tasks.Go(func() { <-s.ctx.Done(); sender.Close(); receiver.Close() })
	}
	s.tasks.Go(func() {
		for slot, err := in.Next(); err == nil; slot, err = in.Next() {
			slot.Release()
		}
	})
	arrived = func() (bytes int64) {
		for _, receiver := range ends {
			bytes += receiver.Received()
		}
		return bytes
	}
	return arrived, func() (bytes int64) {
		for _, port := range ports {
			port.mu.Lock()
			bytes += int64(port.sent)
			port.mu.Unlock()
		}
		return bytes
	}
}

func (s *scene) startCubic() total {
	flow := &cubicFlow{router: &s.out}
	s.tasks.Go(func() { flow.run(s.ctx) })
	return func() int64 {
		s.out.mu.Lock()
		defer s.out.mu.Unlock()
		return flow.delivered
	}
}

// watch lets time pass. It returns each total's growth as a share of the link, and the router's mean queue.
func (s *scene) watch(span time.Duration, totals ...total) (shares []float64, queue time.Duration) {
	const looks = 100
	for _, total := range totals {
		shares = append(shares, float64(total()))
	}
	for range looks {
		time.Sleep(span / looks)
		s.out.mu.Lock()
		queue += s.out.backlog() / looks
		s.out.mu.Unlock()
	}
	for i, total := range totals {
		shares[i] = (float64(total()) - shares[i]) / span.Seconds() / s.out.bytesPerSecond
	}
	s.t.Logf("shares %.3f, queue %v", shares, queue.Round(ms/10))
	return shares, queue
}

func TestSimulatedJobFillsAPathWhateverItLosesByItself(t *testing.T) {
	for _, p := range []path{
		{rtt: 100 * ms, bytesPerSecond: 100 * megabit},
		{rtt: 100 * ms, bytesPerSecond: 100 * megabit, loss: 0.002},
		{rtt: 100 * ms, bytesPerSecond: 100 * megabit, loss: 0.001, burst: 20},
		{rtt: 100 * ms, bytesPerSecond: 100 * megabit, loss: 0.01, queue: 3 * ms},
		{rtt: 150 * ms, bytesPerSecond: 100 * megabit, loss: 0.03, queue: time.Second},
		{rtt: 300 * ms, bytesPerSecond: 50 * megabit, loss: 0.1},
		{rtt: 10 * ms, bytesPerSecond: 100 * megabit, loss: 0.05},
		{rtt: 50 * ms, bytesPerSecond: 5 * megabit, loss: 0.01, queue: 100 * ms},
		{rtt: 100 * ms, bytesPerSecond: 1000 * megabit, loss: 0.01},
	} {
		withScene(t, p, func(s *scene) {
			arrived, sent := s.startJob()
			time.Sleep(10 * p.rtt)
			shares, queue := s.watch(min(20*time.Second, time.Duration(2e8/p.bytesPerSecond*1e9)), arrived, sent)
			least := 0.85 * (1 - p.loss)
			if p.burst > 0 { // Now and then a burst looks like congestion.
				least = 0.7
			}
			if shares[0] < least || shares[1] > 1.02 || queue > 60*ms {
				s.t.Errorf("it got %.2f of the path by sending %.2f, and kept a queue of %v", shares[0], shares[1], queue)
			}
		})
	}
}

// sharedPaths have short and long queues.
var sharedPaths = []path{
	{rtt: 20 * ms, bytesPerSecond: 100 * megabit, queue: 5 * ms},
	{rtt: 100 * ms, bytesPerSecond: 100 * megabit, queue: 25 * ms},
	{rtt: 50 * ms, bytesPerSecond: 100 * megabit, queue: 250 * ms},
}

// contest starts one flow, and another a little later. It returns their shares of the path from then on.
func (s *scene) contest(first, second func() total) (earlier, later float64) {
	one := first()
	time.Sleep(2 * time.Second)
	shares, _ := s.watch(15*time.Second, one, second())
	return shares[0], shares[1]
}

func (s *scene) startNeighbour() total {
	arrived, _ := s.startJob()
	return arrived
}

func TestSimulatedCubicKeepsItsShareBesideAJob(t *testing.T) {
	for _, p := range sharedPaths {
		withScene(t, p, func(s *scene) {
			if job, cubic := s.contest(s.startNeighbour, s.startCubic); job < 0.1 || cubic < 0.25 {
				s.t.Errorf("the job got %.2f of the path, and cubic, which came later, %.2f", job, cubic)
			}
		})
		withScene(t, p, func(s *scene) {
			if cubic, job := s.contest(s.startCubic, s.startNeighbour); job < 0.1 || cubic < 0.25 {
				s.t.Errorf("cubic got %.2f of the path, and the job, which came later, %.2f", cubic, job)
			}
		})
	}
}

// In the shortest queue only loss divides the path, and chance decides too much within so few seconds.
func TestSimulatedJobsShareAPath(t *testing.T) {
	for _, p := range sharedPaths[1:] {
		withScene(t, p, func(s *scene) {
			if a, b := s.contest(s.startNeighbour, s.startNeighbour); max(a, b) > 2*min(a, b) || a+b < 0.85 {
				s.t.Errorf("they got %.2f and %.2f of the path", a, b)
			}
		})
	}
}

func TestSimulatedJobFollowsAPathThatChanges(t *testing.T) {
	start := path{rtt: 50 * ms, bytesPerSecond: 50 * megabit, queue: time.Second}
	for name, change := range map[string]func(*path){
		"slower":  func(p *path) { p.bytesPerSecond /= 2 },
		"faster":  func(p *path) { p.bytesPerSecond *= 3 },
		"lossier": func(p *path) { p.loss = 0.08 },
	} {
		t.Run(name, func(t *testing.T) {
			withScene(t, start, func(s *scene) {
				arrived, _ := s.startJob()
				time.Sleep(2 * time.Second)
				s.change(change)
				time.Sleep(3 * time.Second)
				if shares, queue := s.watch(3*time.Second, arrived); shares[0] < 0.85 || queue > 30*ms {
					s.t.Errorf("it got %.2f of the path, and kept a queue of %v", shares[0], queue)
				}
			})
		})
	}
}

func TestSimulatedLaneThatFallsSilentHoldsUpNoOther(t *testing.T) {
	withScene(t, path{rtt: 50 * ms, bytesPerSecond: 20 * megabit}, func(s *scene) {
		arrived, _ := s.startJob()
		time.Sleep(2 * time.Second)
		s.ports[0].mu.Lock()
		s.ports[0].cut = true
		s.ports[0].mu.Unlock()
		time.Sleep(3 * time.Second)
		if shares, _ := s.watch(2*time.Second, arrived); shares[0] < keptShare {
			s.t.Errorf("the other lanes get only %.2f of the path", shares[0])
		}
	})
}

func TestSimulatedJobBacksOffUnderHeavyLossAndSilence(t *testing.T) {
	for _, loss := range []float64{0.3, 1} {
		withScene(t, path{rtt: 50 * ms, bytesPerSecond: 50 * megabit}, func(s *scene) {
			arrived, sent := s.startJob()
			time.Sleep(2 * time.Second)
			s.change(func(p *path) { p.loss = loss })
			if loss == 1 {
				time.Sleep(3 * s.out.rtt)
			} else {
				time.Sleep(3 * time.Second)
			}
			if shares, _ := s.watch(2*time.Second, sent); shares[0] > 0.1 {
				s.t.Errorf("at a loss of %g, it still sends %.2f of the path's rate", loss, shares[0])
			}
			s.change(func(p *path) { p.loss = 0 })
			time.Sleep(5 * time.Second)
			if shares, _ := s.watch(time.Second, arrived); shares[0] < 0.85 {
				s.t.Errorf("after a loss of %g, it gets only %.2f of the path", loss, shares[0])
			}
		})
	}
}
