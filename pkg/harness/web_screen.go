package harness

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/upstream"
)

// maxScreened bounds a response that is held whole, and maxScreenedEvent one event of a stream.
const maxScreened, maxScreenedEvent = 32 << 20, 1 << 20

// classifiers returns those of the request whose label the graph has not met.
func (r *webRequest) classifiers() []policy.Classifier {
	return slices.DeleteFunc(slices.Clone(r.ruling.LabelIf), func(c policy.Classifier) bool { return r.h.areAcknowledged([]string{c.Label}) })
}

// screen returns once the task may have the start of a response. The response streams,
// unless its content must be read first or its own label closes the way that it comes by.
func (r *webRequest) screen(response *http.Response) (err error) {
	if len(r.ruling.Labels) == 0 && len(r.ruling.LabelIf) == 0 {
		return nil
	}
	classifiers, kind := r.classifiers(), strings.ToLower(response.Header.Get("Content-Type"))
	found := append(declared(r.ruling.Labels, r.resource()), r.find(classifiers, headerFields(response.Header))...)
	switch {
	case response.StatusCode == http.StatusSwitchingProtocols:
		found = append(found, r.assume(classifiers, "a WebSocket")...)
	case strings.HasPrefix(kind, "application/grpc") && r.outlasts(possibleLabels(r.ruling.Labels, classifiers)):
		found = append(found, r.assume(classifiers, "gRPC")...)
	case strings.HasPrefix(kind, "text/event-stream") && r.outlasts(labelsOf(found)):
		upstream.ReplaceBody(response, &eventScreen{r: r, from: bufio.NewReader(response.Body)})
	case len(classifiers) > 0 || !r.outlasts(labelsOf(found)):
		more, err := r.holdWhole(response, classifiers)
		if found = append(found, more...); err != nil {
			return err
		}
	}
	if r.outlasts(labelsOf(found)) {
		return r.meetAll(found)
	} else if !r.answered {
		return &denial{event.TooLarge, fmt.Sprintf("the response's label removes %s, so it must be held whole, and is a stream or over %d bytes", r.capability, maxScreened)}
	}
	r.w.Header().Set("Connection", "close")
	return r.meetAll(found)
}

// outlasts reports whether the request would still be granted after labels.
func (r *webRequest) outlasts(labels []string) bool {
	return r.survives(slices.Concat(r.h.currentLabels(), labels))
}

// holdWhole reads the response, and returns the labels of its content. One that is too
// large to read has them all, and goes on as a stream.
func (r *webRequest) holdWhole(response *http.Response, classifiers []policy.Classifier) ([]link.Meeting, error) {
	var body bytes.Buffer
	for body.Len() <= maxScreened && response.ContentLength <= maxScreened {
		n, err := io.CopyN(&body, response.Body, smallMessage)
		if r.held += n; r.h.held.Add(n) > maxHeldTotal && body.Len() > smallMessage {
			return nil, &denial{event.Limit, tooMuchHeld}
		} else if errors.Is(err, io.EOF) {
			r.cancel(nil) // an upload that is still going on must not outlast the transition
			r.h.mu.Lock()
			r.answered, r.conn.answering = true, r.conn.answering+1
			r.h.mu.Unlock()
			upstream.ReplaceBody(response, &body)
			if strings.HasPrefix(response.Header.Get("Content-Type"), "application/grpc") {
				return r.assume(classifiers, "gRPC"), nil
			}
			return r.find(classifiers, append(headerFields(response.Trailer), contentField(body.Bytes()))), nil
		} else if err != nil {
			return nil, err
		}
	}
	upstream.ReplaceBody(response, io.MultiReader(&body, response.Body))
	return r.assume(classifiers, "a response too large to read"), nil
}

func headerFields(header http.Header) (fields rawjson.Object) {
	for name, values := range header {
		fields = append(fields, rawjson.Member{Name: name, Value: rawjson.Quote(strings.Join(values, ", "))})
	}
	return fields
}

// contentField lets a classifier look into any text: it finds JSON inside a string.
func contentField(text []byte) rawjson.Member {
	if _, err := rawjson.Parse(text); err == nil {
		return rawjson.Member{Value: text}
	}
	return rawjson.Member{Value: rawjson.Quote(text)}
}

func (r *webRequest) find(classifiers []policy.Classifier, fields rawjson.Object) (found []link.Meeting) {
	for _, classifier := range classifiers {
		if classifier.Finds(fields) {
			found = append(found, link.Meeting{Label: classifier.Label, Evidence: classifier.String() + " in " + r.resource()})
		}
	}
	return found
}

// assume gives what can't be read every label that it could have.
func (r *webRequest) assume(classifiers []policy.Classifier, what string) (found []link.Meeting) {
	for _, classifier := range classifiers {
		found = append(found, link.Meeting{Label: classifier.Label, Evidence: "assumed for " + what + " from " + r.resource()})
	}
	return found
}

func labelsOf(found []link.Meeting) (labels []string) {
	for _, meeting := range found {
		labels = append(labels, meeting.Label)
	}
	return labels
}

func (r *webRequest) meetAll(found []link.Meeting) error {
	for _, meeting := range found {
		if slices.Contains(r.met, meeting.Label) {
			continue
		} else if err := r.meet(meeting.Label, meeting.Evidence); err != nil {
			return &denial{event.Unacknowledged, err.Error()}
		}
		r.met = append(r.met, meeting.Label)
	}
	return nil
}

// An eventScreen passes server-sent events on one at a time, each once its labels are met.
type eventScreen struct {
	r       *webRequest
	from    *bufio.Reader
	cleared []byte
	err     error
}

func (s *eventScreen) Read(p []byte) (int, error) {
	if len(s.cleared) == 0 && s.err == nil {
		classifiers := s.r.classifiers()
		if len(classifiers) == 0 {
			return s.from.Read(p)
		}
		text, data, readErr := s.next()
		found := s.r.find(classifiers, rawjson.Object{contentField(data), contentField(text)})
		if len(text) > maxScreenedEvent {
			found = s.r.assume(classifiers, "an event too large to read")
		}
		if s.err = s.r.meetAll(found); s.err == nil {
			s.cleared, s.err = text, readErr
		}
	}
	n := copy(p, s.cleared)
	if s.cleared = s.cleared[n:]; len(s.cleared) > 0 {
		return n, nil
	}
	return n, s.err
}

// next returns an event as it was sent, and its data.
func (s *eventScreen) next() (text, data []byte, err error) {
	for start := 0; len(text) <= maxScreenedEvent; {
		part, err := s.from.ReadSlice('\n')
		if text = append(text, part...); errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		line := text[start:]
		if more, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(data, more...)
		}
		if start = len(text); err != nil || len(bytes.TrimRight(line, "\r\n")) == 0 {
			return text, data, err
		}
	}
	return text, data, nil
}
