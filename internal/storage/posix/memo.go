package posix

import "sync"

// memo works out each result once, also for callers who ask at the same time. The zero value is ready.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]func() (V, error)
}

// get returns what compute has returned for a key. A memo that holds limit results forgets them all to make room for another.
func (m *memo[K, V]) get(key K, limit int, compute func() (V, error)) (V, error) {
	m.mu.Lock()
	result := m.results[key]
	if result == nil {
		if m.results == nil || len(m.results) == limit {
			m.results = make(map[K]func() (V, error))
		}
		result = sync.OnceValues(compute)
		m.results[key] = result
	}
	m.mu.Unlock()
	return result()
}
