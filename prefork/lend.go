package prefork

import "slices"

// Lend lets a worker use the memory of so many workers that do not run, and returns of how many it has the use then.
// A smaller number than before gives some back, and so does the worker's end. Each counts like a further worker of the
// account: it takes none of the Reserved places, and none beyond the account's Most. Loans are recalled when a
// session waits for a place.
func (p *Pool[W]) Lend(worker W, wanted int) (lent int) {
	p.change(func() {
		i := slices.IndexFunc(p.workers, func(m *member[W]) bool { return m.worker == worker })
		if i < 0 {
			return
		}
		m, most := p.workers[i], 0
		if p.allowed(m.account) {
			own := p.of(m.account)
			claimed := p.claimed()
			if slices.Contains(p.dormant(), m) { // With a loan, its account's workers are dormant no longer.
				claimed += len(own)
			}
			most = p.sizes.lendable(m.account, claimed-m.borrowed, places(own)-m.borrowed)
		}
		m.borrowed = min(max(wanted, 0), max(most, m.borrowed))
		p.makeRoom(0)
		lent, m.recalled = m.borrowed, false
	})
	return lent
}

func (p *Pool[W]) recallLoans() {
	for _, m := range p.workers {
		if m.borrowed > 0 && !m.recalled {
			m.recalled = true
			m.worker.Recall()
		}
	}
}

// MostLent is what Lend gives a worker of the account while no other has a session.
func (s Sizes) MostLent(account string) int { return s.lendable(account, 1+s.Spare, 1+s.Spare) }

// lendable returns how many places one worker may borrow while so many are taken, in all and by its account.
// It leaves a quarter of the free ones to the sessions that come later.
func (s Sizes) lendable(account string, all, own int) int {
	free := s.Max - s.Reserved - all
	free -= free / 4
	return max(min(free, s.most(account)-own), 0)
}

// places counts workers, and those whose memory they have borrowed.
func places[W Worker](workers []*member[W]) int {
	count := len(workers)
	for _, m := range workers {
		count += m.borrowed
	}
	return count
}
