package control

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
)

// getLog streams the events that the caller may see.
func (d *Daemon) getLog(r *request) (any, error) {
	query := r.URL.Query()
	if query.Get("sign") == "true" {
		return d.signLog(r.who)
	}
	follow := query.Get("follow") == "true"
	filter := activity.Filter{
		Task: query.Get("task"), Template: query.Get("template"), Principal: query.Get("principal"),
		Denied: query.Get("denied") == "true",
	}
	if since := query.Get("since"); since != "" {
		var err error
		if filter.Since, err = time.Parse(time.RFC3339Nano, since); err != nil {
			return nil, badRequest("since: %v", err)
		}
	}
	if !r.who.isRoot() {
		own := principalOf(r.who.uid)
		if filter.Principal != "" && "user:"+strings.TrimPrefix(filter.Principal, "user:") != own {
			return nil, forbidden("only root sees the events of other users")
		}
		filter.Principal = own
	}

	// What has been decided by now is in the answer.
	d.enforcer.CatchUp()
	warn("write the log", d.log.Flush())

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(r.stopping, cancel)()
	header, stream := r.writer.Header(), http.NewResponseController(r.writer)
	header.Set("Content-Type", "application/jsonl")
	header.Set("Trailer", client.ErrorTrailer)
	_ = stream.Flush() // a failure shows at the next write
	lines := bufio.NewWriterSize(r.writer, 64<<10)
	err := d.log.Read(ctx, filter, follow, func(line []byte) error {
		_, _ = lines.Write(line) // the error stays
		if err := lines.WriteByte('\n'); err != nil || !follow {
			return err
		}
		return errors.Join(lines.Flush(), stream.Flush())
	})
	_ = lines.Flush() // only if the caller has gone
	if err == nil && r.stopping.Err() != nil {
		err = errStopping
	}
	if err != nil {
		header.Set(client.ErrorTrailer, err.Error())
	}
	return nil, nil
}

// signLog puts all that has been decided under a checkpoint, and says where the log is.
func (d *Daemon) signLog(who *caller) (any, error) {
	if err := root.admit(who); err != nil {
		return nil, err
	}
	d.enforcer.CatchUp()
	warn("sign the log", d.log.Sign()) // a full disk must not stop what is signed from being verified
	return map[string]string{"dir": d.config.LogDir()}, nil
}

// keepLog starts the log's upkeep, and records that no daemon ran until now.
// That goes unsaid for a daemon that runs only while there are tasks, unless it
// finds one.
func (d *Daemon) keepLog() {
	if !d.untilIdle {
		d.log.RecordDowntime()
	}
	d.log.Maintain(d.config.Log)
}
