package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
)

// A TooLargeError is a message past the limit. None of it is passed on.
type TooLargeError struct {
	Limit int
	// Ends holds the start and the end of a line, where its id may be.
	Ends []byte
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the message is over the limit of %d bytes", e.Limit)
}

// grow makes room for more. It leaps, because untouched memory is free and each
// copy is not: a message takes little more than its size.
func grow(buffer []byte, more, limit int) []byte {
	if need := len(buffer) + more; need > cap(buffer) {
		size := limit
		for size/8 >= need {
			size /= 8
		}
		if len(buffer) == 0 {
			size = need
		}
		return append(make([]byte, 0, size), buffer...)
	}
	return buffer
}

// ReadLine returns a line of its own memory, without its end. It reads past one
// that is too large.
func ReadLine(in *bufio.Reader, limit int) (line []byte, err error) {
	const endBytes = 256
	var tooLarge *TooLargeError
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = in.ReadSlice('\n')
		if tooLarge == nil && len(line)+len(part) > limit {
			tooLarge = &TooLargeError{Limit: limit, Ends: slices.Concat(line[:min(len(line), endBytes)], part[:min(len(part), endBytes)])}
		}
		if tooLarge == nil {
			line = append(grow(line, len(part), limit), part...)
		} else {
			line = slices.Concat(line[max(len(line)-endBytes, 0):], part[max(len(part)-endBytes, 0):])
		}
	}
	if tooLarge != nil {
		tooLarge.Ends = append(tooLarge.Ends, line...)
		return nil, tooLarge
	}
	if errors.Is(err, io.EOF) && len(line) > 0 {
		err = nil
	}
	return bytes.TrimPrefix(bytes.TrimRight(line, "\r\n"), []byte("\ufeff")), err
}

// ReadBody reads a whole body. length is what its sender declared, or negative.
func ReadBody(body io.Reader, length int64, limit int) ([]byte, error) {
	if length > int64(limit) {
		return nil, &TooLargeError{Limit: limit}
	}
	text := make([]byte, 0, max(length+1, 512))
	for {
		if text = grow(text, 1, limit+1); len(text) > limit {
			return nil, &TooLargeError{Limit: limit}
		}
		n, err := body.Read(text[len(text):cap(text)])
		switch text = text[:len(text)+n]; {
		case len(text) > limit:
			return nil, &TooLargeError{Limit: limit}
		case errors.Is(err, io.EOF):
			return bytes.TrimPrefix(text, []byte("\ufeff")), nil
		case err != nil:
			return nil, err
		}
	}
}

// ReadMessages passes each the text of every message in a response, be that one
// or a stream of events, until each returns false.
func ReadMessages(response *http.Response, limit int, each func(text []byte) bool) error {
	if kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); kind != "text/event-stream" {
		text, err := ReadBody(response.Body, response.ContentLength, limit)
		if err == nil && len(text) > 0 {
			each(text)
		}
		return err
	}
	in := bufio.NewReader(response.Body)
	for data := []byte(nil); ; {
		line, err := ReadLine(in, limit)
		more, isData := bytes.CutPrefix(line, []byte("data:"))
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case len(line) == 0:
			if len(bytes.TrimSpace(data)) > 0 && !each(data) || err != nil {
				return nil
			}
			data = nil
		case isData && data == nil:
			data = more
		case isData && len(data)+len(more) >= limit:
			return &TooLargeError{Limit: limit}
		case isData:
			data = append(append(grow(data, len(more)+1, limit), '\n'), more...)
		}
	}
}
