package upstream

import (
	"io"
	"net/http"
)

// RoundTrip sends a request of papd's own with the server's credential. The
// request must have a body.
func (u *Upstream) RoundTrip(request *http.Request) (*http.Response, error) {
	defer request.Body.Close()
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	response, err := u.fetch(request.Context(), request.Method, request.URL.String(), request.Header, body)
	if err == nil && response.StatusCode == http.StatusForbidden {
		u.secret.current.Store(nil) // some say that of a key that has been rotated
	}
	return response, err
}
