package config

import (
	"strings"
	"testing"
	"time"
)

func TestLogLimits(t *testing.T) {
	for text, want := range map[string]Log{
		"":                                      {},
		"log: {max_age: 90d, max_size: 10 GiB}": {MaxAge: 90 * 24 * time.Hour, MaxSize: 10 << 30},
		"\ufefflog:\r\n\r\n  max_age: 1H 30m\r\n": {MaxAge: 90 * time.Minute},
	} {
		if c, err := parse("papd.yaml", []byte(text)); err != nil || c.Log != want {
			t.Errorf("%q: got %+v, %v", text, c.Log, err)
		}
	}
	for _, setting := range []string{"max_age: 90", "max_age: 0d", "max_age: -1h", "max_age: 1.5d", "max_size: 100", "max_size: lots", "max_days: 1"} {
		if _, err := parse("papd.yaml", []byte("log:\n  "+setting)); err == nil || !strings.Contains(err.Error(), "papd.yaml:2") {
			t.Errorf("%q: got %v", setting, err)
		}
	}
}
