package harness

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
)

// A site whose upload is cut may end its response in good order.
func TestARevokedResponseNeverEndsAsIfWhole(t *testing.T) {
	revoked := &denial{event.Ratcheted, "removed"}
	for _, cause := range []error{revoked, nil} { // with nil, the response was held whole
		r := new(webRequest)
		r.open(t.Context(), nil, nil)
		r.cancel(cause)
		text, err := io.ReadAll(&meter{ReadCloser: io.NopCloser(strings.NewReader("part")), r: r, count: &r.received})
		if failed := r.failure.Load() != nil; string(text) != "part" || !errors.Is(err, cause) || failed != (cause != nil) {
			t.Errorf("cancelled by %v: read %q, %v; logged as a failure: %v", cause, text, err, failed)
		}
	}
}
