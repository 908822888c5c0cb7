package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// rereadAfter is how soon a rotated secret is in use. A burst of requests shares one reading.
const rereadAfter = 5 * time.Millisecond

// A token is what is sent for a credential.
type token struct {
	value   string
	expires time.Time // zero if it is good until it is refused
}

// A Secret keeps a credential's token, and all that must not come back.
type Secret struct {
	credential *Credential
	needs      *Needs

	busy      chan struct{} // held while the token is renewed
	current   atomic.Pointer[token]
	spellings atomic.Pointer[[][]byte]
}

// NewSecret returns the secret of a credential, which may be nil. It uses the Secret
// and HTTP of needs.
func NewSecret(credential *Credential, needs *Needs) *Secret {
	return &Secret{credential: credential, needs: needs, busy: make(chan struct{}, 1)}
}

// Authorize sets the header with that name, unless there is no credential.
func (s *Secret) Authorize(ctx context.Context, header http.Header, name string) error {
	t, err := s.get(ctx)
	if t != nil {
		header.Set(name, s.credential.headerValue(t.value))
	}
	return err
}

// Forget drops a token that a server has refused.
func (s *Secret) Forget() { s.current.Store(nil) }

// get returns the token, or nil if there is no credential.
func (s *Secret) get(ctx context.Context) (*token, error) {
	t := s.current.Load()
	if s.credential == nil || t != nil && (t.expires.IsZero() || time.Now().Before(t.expires)) {
		return t, nil
	}
	return s.renew(ctx, t)
}

// renew replaces a token, once however many calls find it stale.
func (s *Secret) renew(ctx context.Context, stale *token) (*token, error) {
	select {
	case s.busy <- struct{}{}:
		defer func() { <-s.busy }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if t := s.current.Load(); t != stale && t != nil {
		return t, nil
	}
	value, err := s.needs.Secret(ctx)
	t := &token{value: value, expires: time.Now().Add(rereadAfter)}
	if err == nil && s.credential.TokenURL != "" {
		s.learn(value)
		t, err = s.exchange(ctx, value)
	}
	if err != nil {
		return nil, fmt.Errorf("the credential %s: %w", s.credential.Name, err)
	}
	if stale == nil || stale.value != t.value {
		s.learn(t.value)
	}
	s.current.Store(t)
	return t, nil
}

func (s *Secret) exchange(ctx context.Context, clientSecret string) (*token, error) {
	c := s.credential
	client := &http.Client{Transport: s.needs.HTTP, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	config := clientcredentials.Config{ClientID: c.ClientID, ClientSecret: clientSecret, TokenURL: c.TokenURL, Scopes: c.Scopes}
	issued, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its text holds the server's
		return nil, fmt.Errorf("its token_url answered with HTTP status %d", refusal.Response.StatusCode)
	} else if err != nil {
		return nil, errors.New("its token_url gave no token")
	}
	return &token{issued.AccessToken, issued.Expiry}, nil
}
