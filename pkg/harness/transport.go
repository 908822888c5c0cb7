package harness

import (
	"net/http"
	"sync"

	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/upstream"
)

// A lazyTransport reads the system's roots only if a server needs them.
type lazyTransport func() (*http.Transport, error)

func (l lazyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	transport, err := l()
	if err != nil {
		return nil, err
	}
	return transport.RoundTrip(request)
}

// transports has one for each way of speaking HTTP, so that a site is spoken to as the task would.
type transports struct {
	best, http1, clearHTTP2 lazyTransport
}

func newTransports(setup *link.Setup) transports {
	best := sync.OnceValues(func() (*http.Transport, error) {
		transport, err := upstream.NewTransport(setup.TrustRoots)
		if err == nil {
			transport.DisableCompression = setup.Requests // that is for the task to ask for
		}
		return transport, err
	})
	only := func(allow func(*http.Protocols, bool)) lazyTransport {
		return sync.OnceValues(func() (*http.Transport, error) {
			base, err := best()
			if err != nil {
				return nil, err
			}
			transport := base.Clone()
			transport.Protocols, transport.TLSNextProto, transport.TLSClientConfig.NextProtos = new(http.Protocols), nil, nil
			allow(transport.Protocols, true)
			return transport, nil
		})
	}
	return transports{best, only((*http.Protocols).SetHTTP1), only((*http.Protocols).SetUnencryptedHTTP2)}
}
