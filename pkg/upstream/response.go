package upstream

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// ErrEncoded is returned for a response whose content papd can't look into.
var ErrEncoded = errors.New("its response is in an encoding that papd can't read")

// AskForPlain changes a request's headers so that the response can be looked into.
func AskForPlain(header http.Header) {
	header.Set("Accept-Encoding", "identity")
	header.Del("Grpc-Accept-Encoding")
	header.Del("Sec-Websocket-Extensions")
}

// Decode undoes the compression of a server that used it unasked.
func Decode(response *http.Response) error {
	header := response.Header
	if grpc := header.Get("Grpc-Encoding"); grpc != "" && grpc != "identity" || header.Get("Sec-Websocket-Extensions") != "" {
		return ErrEncoded
	}
	switch encoding := strings.ToLower(strings.Join(header.Values("Content-Encoding"), ",")); {
	case encoding == "", encoding == "identity", response.Body == http.NoBody, response.Request.Method == http.MethodHead:
		return nil
	case encoding != "gzip" && encoding != "x-gzip":
		return ErrEncoded
	}
	plain, err := gzip.NewReader(response.Body)
	if err != nil {
		return ErrEncoded
	}
	header.Del("Content-Encoding")
	header.Del("Content-Length")
	response.ContentLength = -1
	ReplaceBody(response, plain)
	return nil
}

// ReplaceBody has a response's body read from r. It still closes as it did, and after
// a switch of protocols takes writes.
func ReplaceBody(response *http.Response, r io.Reader) {
	if conn, ok := response.Body.(io.WriteCloser); ok {
		response.Body = struct {
			io.Reader
			io.WriteCloser
		}{r, conn}
		return
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{r, response.Body}
}

// ScrubResponse stars the secret out of a decoded response's headers, and out of its
// body and trailers as they pass.
func (s *Secret) ScrubResponse(response *http.Response) {
	s.scrubHeader(response.Header)
	ReplaceBody(response, &scrubber{secret: s, response: response, from: response.Body})
}

func (s *Secret) scrubHeader(header http.Header) {
	spellings := s.known()
	for _, values := range header {
		for i, value := range values {
			if text := []byte(value); starOut(text, spellings) {
				values[i] = string(text)
			}
		}
	}
}

// minHeld is the shortest start of a secret that waits for what follows. Any message
// may end in a shorter one by chance, and its answer may never come if it waits.
const minHeld = 4

// A scrubber keeps a stream's length, and delays none of it that can't be a secret.
type scrubber struct {
	secret   *Secret
	response *http.Response
	from     io.Reader

	buffer []byte
	// Of buffer, next is the first byte not yet returned, ready the first that can't be,
	// and suspect the first of an end that may begin a secret.
	next, ready, suspect int
	err                  error
}

func (s *scrubber) Read(p []byte) (int, error) {
	for s.next == s.ready && s.err == nil && len(p) > 0 {
		s.fill(len(p))
	}
	n := copy(p, s.buffer[s.next:s.ready])
	if s.next += n; s.next < s.ready {
		return n, nil
	}
	return n, s.err
}

func (s *scrubber) fill(size int) {
	if length := s.response.ContentLength; length > 0 {
		size = int(min(int64(size), length))
	}
	s.buffer, s.next = slices.Grow(append(s.buffer[:0], s.buffer[s.suspect:]...), size), s.next-s.suspect
	n, err := s.from.Read(s.buffer[len(s.buffer) : len(s.buffer)+size])
	s.buffer, s.err = s.buffer[:len(s.buffer)+n], err
	spellings := s.secret.known()
	starOut(s.buffer, spellings)
	s.ready, s.suspect = len(s.buffer), startOfAny(s.buffer, spellings)
	if errors.Is(err, io.EOF) {
		s.secret.scrubHeader(s.response.Trailer)
	} else if len(s.buffer)-s.suspect >= minHeld {
		s.ready = max(s.suspect, s.next)
	}
}

// startOfAny returns where the longest end of text starts that begins one of the spellings.
func startOfAny(text []byte, spellings [][]byte) int {
	start := len(text)
	for _, spelling := range spellings {
		for at := max(len(text)-len(spelling), 0); at < start; at++ {
			if text[at] == spelling[0] && bytes.HasPrefix(spelling, text[at:]) {
				start = at
			}
		}
	}
	return start
}
