package control

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
)

// getLog streams the events that the caller may see.
func (d *Daemon) getLog(r *request) (any, error) {
	query := r.URL.Query()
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
	err := activity.Read(ctx, d.config.LogDir(), filter, follow, func(line []byte) error {
		_, _ = r.writer.Write(line)
		if _, err := r.writer.Write([]byte("\n")); err != nil || !follow {
			return err
		}
		return stream.Flush()
	})
	if err == nil && r.stopping.Err() != nil {
		err = errStopping
	}
	if err != nil {
		header.Set(client.ErrorTrailer, err.Error())
	}
	return nil, nil
}
