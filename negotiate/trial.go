package negotiate

import (
	"slices"
	"time"
)

const (
	// A job has at most maxTrials. The second waits for firstPause, and each further one pauseGrowth times as long.
	maxTrials               = 4
	firstPause, pauseGrowth = 30 * time.Second, 8

	// RDMA must have waited for the network for settleTime before TCP is tried, so that a short job has no trial.
	settleTime = 3 * time.Second
	// TCP must be faster than RDMA by rdmaMargin, since it costs more processor time.
	rdmaMargin = 1.25
	// CPUBound is the load on an end's processors above which they limit a job.
	CPUBound = 0.8

	// openLimit, plus some round trips, is how long a rival's lanes may take to open.
	openLimit = 15 * time.Second
	// A rival has reached its rate when that has not grown for steadyPeriods, which leaves a Tuner time to add lanes.
	// It gets maxPeriods at most, beside the carrier and then again alone.
	steadyPeriods, maxPeriods = 6, 40
)

// Rival returns the transport that may be tried against another, or "" if there is none.
func Rival(transport string) string {
	switch {
	case transport == TCP:
		return UDP
	case transport == UDP || IsRDMA(transport):
		return TCP
	}
	return ""
}

// Margin is the factor by which a transport's rival must be faster to replace it.
func Margin(transport string) float64 {
	switch {
	case transport == TCP: // It is tried only while loss is wearing TCP's rate down.
		return keepGain
	case IsRDMA(transport):
		return rdmaMargin
	}
	return minGain
}

// Lineup says what each transport is to do. One that it does not name is closed, unless it is TCP, which stands by.
type Lineup struct {
	// Carrier carries data, and so does Beside unless it is empty.
	Carrier, Beside string
	// Resting, unless empty, keeps its lanes but gets no more blocks.
	Resting string
}

// Totals are a job's running totals, as Trials needs them.
type Totals struct {
	Elapsed time.Duration
	// Arrived is the bytes that the receiver has got over each transport, and Open those that have lanes now.
	Arrived map[string]int64
	Open    []string
	// Elsewhere is the time spent waiting for anything but the network.
	Elsewhere time.Duration
	// Pending says that both ends are waiting for the network now.
	Pending bool
	// Hindered is the time in which a LossWatch found TCP held back.
	Hindered time.Duration
	// CPU is each end's processor time for one core.
	CPU [2]time.Duration
}

// Result is the outcome of a trial. The rates are in bytes a second.
type Result struct {
	Winner, Loser         string
	WinnerRate, LoserRate float64
}

type trialPhase int

const (
	noTrial trialPhase = iota
	opening
	beside
	alone
	// In draining, the lanes of a rival that has lost deliver their last blocks.
	draining
)

// Trials decides when a job tries another transport, and which of the two it keeps.
//
// The rival first works beside the carrier, so that its start costs nothing. Two transports on one path show only which
// is pushier, though. So a rival that has overtaken the carrier or added to the total then works alone, and
// is kept if it beats what the carrier did.
type Trials struct {
	rtt, period time.Duration
	// usable has the transports that may be tried. linkRate is 0 if it is unknown.
	usable   map[string]bool
	linkRate float64

	carrier string
	phase   trialPhase
	// left counts the trials that may yet begin, the next of them at notBefore. pause is the wait after that one.
	left             int
	notBefore, pause time.Duration

	// earlier and last are the totals at the ends of the last two periods.
	earlier, last Totals
	// recent has the carrier's rates in the last periods without a trial, the latest last.
	recent []float64
	// limited rises to settleTime while the network limits the job, and falls twice as fast while it does not.
	limited time.Duration

	trial trial
}

// trial is the state of the trial that is under way.
type trial struct {
	// began is the totals when the rival was dialled, and then when its lanes had opened.
	began Totals
	// before is the carrier's rate before the trial, and toBeat the best that it is known to do.
	before, toBeat float64
	// best and previous are the rival's rates in this phase. periods counts them, and stale those since best last grew.
	best, previous float64
	periods, stale int
}

// NewTrials begins with a carrier. It tries only transports that are among the usable choices.
func NewTrials(rtt time.Duration, carrier string, choices []Choice) *Trials {
	t := &Trials{
		rtt: rtt, period: max(3*rtt, 250*time.Millisecond), usable: make(map[string]bool),
		carrier: carrier, left: maxTrials, pause: firstPause,
	}
	for _, c := range choices {
		t.usable[c.Transport] = c.Unusable == ""
		if c.Transport == carrier {
			t.linkRate = c.LinkRate
		}
	}
	return t
}

// Possible reports whether a trial may ever begin.
func (t *Trials) Possible() bool { return t.left > 0 && t.usable[Rival(t.carrier)] }

// Lineup returns what the transports are to do now.
func (t *Trials) Lineup() Lineup {
	switch rival := Rival(t.carrier); t.phase {
	case opening, beside:
		return Lineup{Carrier: t.carrier, Beside: rival}
	case alone:
		return Lineup{Carrier: rival, Resting: t.carrier}
	case draining:
		return Lineup{Carrier: t.carrier, Resting: rival}
	}
	return Lineup{Carrier: t.carrier}
}

// Failed notes that a transport has not opened, or has stopped working. TCP takes over from a carrier that fails.
func (t *Trials) Failed(transport string) {
	if transport == t.carrier {
		t.carrier = TCP
	}
	t.rest(noTrial)
}

// Observe takes the totals, at any interval. It returns the result of a trial that has just ended, or nil.
func (t *Trials) Observe(now Totals) (result *Result) {
	if now.Elapsed-t.last.Elapsed >= t.period {
		result = t.endPeriod(now)
		t.earlier, t.last = t.last, now
	}
	switch {
	case t.phase == noTrial && t.isDue(now):
		t.left--
		before := mean(t.recent)
		t.phase, t.trial = opening, trial{began: now, before: before, toBeat: before}
	case t.phase == opening && slices.Contains(now.Open, Rival(t.carrier)):
		t.phase, t.trial.began, t.last = beside, now, now
	case t.phase == opening && now.Elapsed-t.trial.began.Elapsed > openLimit+10*t.rtt:
		t.rest(noTrial)
	}
	return result
}

// isDue reports whether a trial is to begin.
func (t *Trials) isDue(now Totals) bool {
	switch {
	case !t.Possible() || now.Elapsed < t.notBefore:
		return false
	case t.carrier == TCP: // This does not wait for the end of a period, since each round trip counts in a short job.
		return now.Hindered > t.last.Hindered && onNetwork(t.earlier, now) && !shortOfCPU(t.earlier, now)
	case t.limited < settleTime || t.recent[len(t.recent)-1] > t.recent[0]*minGain:
		return false
	}
	rate := mean(t.recent) // A carrier that delivers nothing at all is about to fail, which the user is to hear of.
	return rate > 0 && (t.linkRate == 0 || rate*Margin(t.carrier) < t.linkRate)
}

func (t *Trials) endPeriod(now Totals) *Result {
	switch t.phase {
	case noTrial:
		t.watchCarrier(now)
	case beside:
		return t.judgeBeside(now)
	case alone:
		return t.judgeAlone(now)
	case draining:
		t.phase = noTrial
	case opening:
	}
	return nil
}

func (t *Trials) watchCarrier(now Totals) {
	const kept = 4
	rate := rateOf(t.carrier, t.last, now)
	t.recent = append(t.recent[max(len(t.recent)-kept+1, 0):], rate)
	// TCP takes more processor time than RDMA, but less than UDP.
	hopeless := IsRDMA(t.carrier) && shortOfCPU(t.last, now)
	span := now.Elapsed - t.last.Elapsed
	if (rate > 0 || now.Pending) && onNetwork(t.last, now) && !hopeless {
		t.limited = min(t.limited+span, settleTime)
	} else {
		t.limited = max(t.limited-2*span, 0)
	}
}

func (t *Trials) judgeBeside(now Totals) *Result {
	own, rival := rateOf(t.carrier, t.last, now), rateOf(Rival(t.carrier), t.last, now)
	steady := t.trial.note(rival)
	if rival <= own && !steady {
		return nil
	}
	t.trial.toBeat = max(t.trial.toBeat, rateOf(t.carrier, t.trial.began, now))
	if rival > own || rival > 0 && own+rival >= t.trial.before*Margin(t.carrier) {
		t.phase, t.trial = alone, trial{toBeat: t.trial.toBeat}
		return nil
	}
	return t.keepCarrier(rival)
}

func (t *Trials) judgeAlone(now Totals) *Result {
	rival := Rival(t.carrier)
	rate := rateOf(rival, t.last, now)
	held := min(rate, t.trial.previous) // One period may be a burst.
	steady := t.trial.note(rate)
	switch {
	case held > t.trial.toBeat*Margin(t.carrier):
		result := &Result{Winner: rival, Loser: t.carrier, WinnerRate: rate, LoserRate: t.trial.toBeat}
		t.carrier = rival
		t.rest(noTrial)
		return result
	case steady:
		return t.keepCarrier(rate)
	}
	return nil
}

func (t *Trials) keepCarrier(rivalRate float64) *Result {
	t.rest(draining)
	return &Result{Winner: t.carrier, Loser: Rival(t.carrier), WinnerRate: t.trial.toBeat, LoserRate: rivalRate}
}

// rest ends a trial, and puts the next one off.
func (t *Trials) rest(next trialPhase) {
	t.phase, t.recent, t.limited = next, nil, 0
	t.notBefore = t.last.Elapsed + t.pause
	t.pause *= pauseGrowth
}

// note takes the rival's rate in a period, and reports whether that has stopped growing.
func (t *trial) note(rate float64) (steady bool) {
	t.periods++
	t.stale++
	t.previous = rate
	if rate > t.best*minGain {
		t.best, t.stale = rate, 0
	}
	return t.stale >= steadyPeriods || t.periods >= maxPeriods
}

func rateOf(transport string, from, to Totals) float64 {
	return float64(to.Arrived[transport]-from.Arrived[transport]) / seconds(to.Elapsed-from.Elapsed)
}

func onNetwork(from, to Totals) bool {
	return float64(to.Elsewhere-from.Elsewhere) <= (1-networkBound)*float64(to.Elapsed-from.Elapsed)
}

func shortOfCPU(from, to Totals) bool {
	return float64(max(to.CPU[0]-from.CPU[0], to.CPU[1]-from.CPU[1])) >= CPUBound*float64(to.Elapsed-from.Elapsed)
}

func mean(rates []float64) (sum float64) {
	for _, rate := range rates {
		sum += rate / float64(len(rates))
	}
	return sum
}
