package control

import "github.com/papd/papd/pkg/client"

// getTemplate gives no text: the file's own permissions say who may read that.
func (d *Daemon) getTemplate(r *request) (any, error) {
	t, err := d.templates.acquireInstalled(r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	defer d.templates.release(t)
	return client.Template{File: t.Source.File, Policy: t.Digest}, nil
}
