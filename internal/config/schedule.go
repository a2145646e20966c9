package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"haul/internal/units"
)

const minutesInDay = 24 * 60

// Schedule has a rate in bytes a second, or 0 for no cap, for each minute of the local day. Nil has no cap at all.
type Schedule []int64

// At returns the rate at a time, and when the rate next changes. That time is zero if it never does.
func (s Schedule) At(now time.Time) (rate int64, until time.Time) {
	if s == nil {
		return 0, time.Time{}
	}
	at := func(t time.Time) int64 { return s[t.Hour()*60+t.Minute()] }
	// Step through local time, which may skip or repeat an hour.
	for next := now.Truncate(time.Minute); next.Sub(now) < 25*time.Hour; {
		next = next.Add(time.Minute)
		if at(next) != at(now) {
			return at(now), next
		}
	}
	return at(now), time.Time{}
}

func (d *document) schedule(site key, bandwidth string, hours map[string]string) Schedule {
	usual := parsed(d, site.at("bandwidth"), bandwidth, 0, units.ParseRate)
	if usual == 0 && len(hours) == 0 {
		return nil
	}
	s, taken := slices.Repeat(Schedule{usual}, minutesInDay), make([]string, minutesInDay)
	for _, span := range slices.Sorted(maps.Keys(hours)) {
		k := site.at("hours", span)
		rate := parsed(d, k, hours[span], 0, units.ParseRate)
		first, last, _ := strings.Cut(span, "-")
		from, fromOK := minuteOfDay(first)
		to, toOK := minuteOfDay(last)
		if wholeDay := to == 0 && strings.TrimSpace(last) == "24:00"; !fromOK || !toOK || from == to && !wholeDay {
			d.refuse(k, "that is no span of the day", `write one such as "08:00-18:00" or "22:30-06:00"`)
			return nil
		}
		for i := range (to-from+minutesInDay-1)%minutesInDay + 1 {
			minute := (from + i) % minutesInDay
			if taken[minute] != "" {
				d.refuse(k, fmt.Sprintf("it overlaps %s", taken[minute]), "give each time of day one rate")
			}
			s[minute], taken[minute] = rate, span
		}
	}
	return s
}

func minuteOfDay(text string) (int, bool) {
	t, err := time.Parse("15:04", strings.Replace(strings.TrimSpace(text), "24:00", "00:00", 1))
	return t.Hour()*60 + t.Minute(), err == nil
}
