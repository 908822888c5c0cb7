package config

import (
	"strconv"
	"strings"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
)

// Log holds the settings of the activity log. By default nothing is removed.
type Log = activity.Limits

func readLog(v strictyaml.Value) (log Log) {
	keys := v.Fields("max_age", "max_size")
	if text, ok := keys["max_size"].Text(); ok {
		log.MaxSize = policy.ParseSize(text, keys["max_size"])
	}
	if text, ok := keys["max_age"].Text(); ok {
		if log.MaxAge = ParseAge(text); log.MaxAge < time.Second {
			keys["max_age"].Errorf("%s is not an age of a second or more, such as 12h or 90d", strictyaml.Quote(text))
		}
	}
	return log
}

// ParseAge reads a duration, or a number of days such as 90d. It returns zero for anything else.
func ParseAge(text string) time.Duration {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if number, ok := strings.CutSuffix(text, "d"); ok {
		days, _ := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour
	}
	age, _ := time.ParseDuration(text)
	return age
}
