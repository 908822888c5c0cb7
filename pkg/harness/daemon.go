package harness

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/papd/papd/pkg/link"
)

const (
	// reportDelay lets the events of reads share a write, and stay off a call's path.
	reportDelay = 5 * time.Millisecond
	// answerWait is how long the daemon has for a question.
	answerWait = 10 * time.Second
)

// daemon is the harness's end of the link.
type daemon struct {
	conn *link.Conn

	writing sync.Mutex
	unsent  []byte
	timer   *time.Timer

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan answer
}

type answer struct {
	text  string
	files []*os.File
	err   error
}

func newDaemon(conn *link.Conn) *daemon {
	d := &daemon{conn: conn, waiting: map[uint64]chan answer{}}
	d.timer = time.AfterFunc(time.Hour, func() { d.flush() })
	return d
}

// report sends in order. With now it says whether the daemon has been given the report.
func (d *daemon) report(r *link.Report, now bool) bool {
	var scratch [1024]byte
	line, err := r.Append(scratch[:0])
	if err != nil || len(line) >= link.MaxReport {
		return false
	}
	d.writing.Lock()
	if len(d.unsent) == 0 && !now {
		d.timer.Reset(reportDelay)
	}
	d.unsent = append(append(d.unsent, line...), '\n')
	d.writing.Unlock()
	return !now || d.flush()
}

func (d *daemon) flush() bool {
	d.writing.Lock()
	defer d.writing.Unlock()
	var err error
	if len(d.unsent) > 0 {
		_, err = d.conn.Write(d.unsent)
		d.unsent = d.unsent[:0]
	}
	return err == nil
}

var errNoAnswer = errors.New("the daemon did not answer")

// ask sends a question, and waits for its answer.
func (d *daemon) ask(ctx context.Context, question *link.Report) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	answers := make(chan answer, 1)
	d.mu.Lock()
	d.lastID++
	question.ID, d.waiting[d.lastID] = d.lastID, answers
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.waiting, question.ID)
	}()
	if !d.report(question, true) {
		return answer{}, errNoAnswer
	}
	select {
	case a := <-answers:
		return a, a.err
	case <-ctx.Done():
		return answer{}, errNoAnswer
	}
}

// secret returns the function that asks for one.
func (d *daemon) secret(question link.Report) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		answer, err := d.ask(ctx, new(question))
		return answer.text, err
	}
}

func (d *daemon) answered(order *link.Order) (err error) {
	a := answer{text: order.Answer.Text}
	if order.Answer.Error != "" {
		a.err = errors.New(order.Answer.Error)
	}
	if a.files, err = d.conn.Take(order.Answer.Files); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if answers := d.waiting[order.ID]; answers != nil {
		answers <- a
		return nil
	}
	for _, file := range a.files {
		_ = file.Close()
	}
	return nil
}
