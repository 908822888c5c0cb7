package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a minimal host has no zones

	"github.com/papd/papd/pkg/strictyaml"
)

// A Window is the hours of the week in which a rule applies. One that passes
// midnight belongs to the day on which it starts.
type Window struct {
	days     [7]bool
	from, to int // minutes after midnight
	zone     *time.Location
}

var dayNames = []string{"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"}

func readWindow(v strictyaml.Value) *Window {
	if !v.Present() {
		return nil
	}
	f := v.Fields("days", "from", "to", "zone")
	w := &Window{from: readClock(f["from"], 0), to: readClock(f["to"], 24*60), zone: time.UTC}
	if w.from == w.to {
		v.Errorf("the window ends when it starts")
	}
	if text, ok := f["zone"].Text(); !ok {
		v.Errorf("name a time zone, as in {from: \"09:00\", to: \"17:00\", zone: Europe/Berlin}")
	} else if zone, err := time.LoadLocation(text); err != nil || zone == time.Local {
		f["zone"].Errorf("no time zone %s; write one such as UTC or America/New_York", strictyaml.Quote(text))
	} else {
		w.zone = zone
	}
	for day := range w.days {
		w.days[day] = !f["days"].Present()
	}
	for text, at := range shortList(f["days"]) {
		first, last, isRange := strings.Cut(text, "-")
		if !isRange {
			last = first
		}
		day, end := dayOf(first), dayOf(last)
		if day < 0 || end < 0 {
			at.Errorf("%s is not a day or a range of days, such as sat or mon-fri", strictyaml.Quote(text))
			continue
		}
		for w.days[end] = true; day != end; day = (day + 1) % 7 {
			w.days[day] = true
		}
	}
	return w
}

func dayOf(text string) int {
	text = squeeze(text)
	return slices.IndexFunc(dayNames, func(name string) bool { return len(text) >= 3 && strings.HasPrefix(name, text) })
}

func readClock(v strictyaml.Value, fallback int) int {
	text, ok := v.Text()
	if !ok {
		return fallback
	} else if text == "24:00" {
		return 24 * 60
	}
	clock, err := time.Parse("15:04", text)
	if err != nil {
		v.Errorf("%s is not a time on the 24-hour clock, such as 09:00", strictyaml.Quote(text))
		return fallback
	}
	return clock.Hour()*60 + clock.Minute()
}

func (w *Window) holds(now time.Time) bool {
	now = now.In(w.zone)
	minute, today := now.Hour()*60+now.Minute(), now.Weekday()
	if w.from < w.to {
		return w.days[today] && w.from <= minute && minute < w.to
	}
	return w.days[today] && w.from <= minute || w.days[(today+6)%7] && minute < w.to
}

func (w *Window) String() string {
	var days []string
	for day, on := range w.days {
		if on {
			days = append(days, dayNames[day][:3])
		}
	}
	return fmt.Sprintf("%s %02d:%02d-%02d:%02d %s", strings.Join(days, ","), w.from/60, w.from%60, w.to/60, w.to%60, w.zone)
}
