package engine

// idsPerPage is small, since one slow file keeps its whole page.
const idsPerPage = 16

// idMap maps the ids of attempts to their files. Ids come and go mostly in order, so it keeps neighbours together
// in pages, where a plain map would miss the processor's cache for each. The zero value is empty.
type idMap[T any] struct {
	pages map[uint64]*[idsPerPage]*T
}

// get returns nil for an id that has no value.
func (m *idMap[T]) get(id uint64) *T {
	page := m.pages[id/idsPerPage]
	if page == nil {
		return nil
	}
	return page[id%idsPerPage]
}

func (m *idMap[T]) put(id uint64, value *T) {
	if m.pages == nil {
		m.pages = make(map[uint64]*[idsPerPage]*T)
	}
	page := m.pages[id/idsPerPage]
	if page == nil {
		page = new([idsPerPage]*T)
		m.pages[id/idsPerPage] = page
	}
	page[id%idsPerPage] = value
}

// remove takes an id that has a value.
func (m *idMap[T]) remove(id uint64) {
	page := m.pages[id/idsPerPage]
	page[id%idsPerPage] = nil
	if *page == [idsPerPage]*T{} {
		delete(m.pages, id/idsPerPage)
	}
}

// values yields them in no order.
func (m *idMap[T]) values(yield func(*T) bool) {
	for _, page := range m.pages {
		for _, value := range page {
			if value != nil && !yield(value) {
				return
			}
		}
	}
}
