package control

import (
	"cmp"
	"path/filepath"
	"strings"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

// chooseTemplate sets the task's template, if the caller may use it. A sub-task
// may use any, because it can only be narrower.
func (d *Daemon) chooseTemplate(t *task, who *caller, request *client.Dispatch) (err error) {
	source := policy.Source{File: request.File, Text: request.Text, Allow: request.Allow, Registries: map[string]policy.Registry{}}
	for preset, found := range request.Registries {
		source.Registries[preset] = policy.Registry(found)
	}
	ownText := request.File != "" || len(request.Text) > 0
	t.Installed = request.Template != "" && len(request.Allow) == 0
	if !t.Installed && !d.config.AdHoc && t.parent == nil {
		return forbidden("this host runs installed templates only (adhoc: false); use --template NAME, without --allow")
	}

	switch {
	case request.Template != "" && ownText:
		return badRequest("give an installed template or one of your own, not both")
	case request.Template != "":
		installed, err := d.templates.acquireInstalled(request.Template)
		if err != nil {
			return err
		}
		defer d.templates.release(installed)
		// One that names nobody gives no more than the caller's own copy of it would.
		open := len(installed.Principals) == 0 && d.config.AdHoc && !installed.NeedsInstalling()
		if t.parent == nil && !open && !who.isAmong(installed.Principals) {
			return forbidden("template %q is for root and the principals that it names: %s",
				request.Template, cmp.Or(strings.Join(installed.Principals, ", "), "none"))
		}
		if t.Template = request.Template; t.Installed && t.parent == nil {
			t.setTemplate(d.templates.hold(installed.key, nil))
			return nil
		}
		if t.parent == nil && installed.NeedsInstalling() && !who.isRoot() {
			return forbidden("only root may widen a template that has tools or credentials; run it without --allow")
		}
		if !t.Installed {
			t.Template += "+allow"
		}
		source.File, source.Text = installed.Source.File, installed.Source.Text
		for preset, found := range installed.Source.Registries {
			source.Registries[preset] = found
		}
	case ownText:
		name := filepath.Base(request.File)
		t.Template = "file:" + strings.ToValidUTF8(name[:min(len(name), maxActor)], "?")
	default:
		t.Template = adHoc
	}

	var under *template
	if t.parent != nil {
		under = t.parent.template
	}
	chosen, err := d.templates.acquire(source, under)
	if err != nil {
		return err
	}
	if request.Template == "" && (chosen.NeedsInstalling() && t.parent == nil || chosen.Mode == event.Observe) {
		d.templates.release(chosen)
		return forbidden("tools, credentials and mode: observe come only through installed templates; put the file in %s, run papd reload, and use --template NAME", d.config.PolicyDir)
	}
	t.setTemplate(chosen)
	return nil
}

func (t *task) setTemplate(chosen *template) {
	t.template, t.Source, t.Policy, t.Mode = chosen, chosen.key, chosen.Digest, chosen.Mode
}

func lifetimeOf(t *task, request *client.Dispatch) (time.Duration, error) {
	switch asked := request.TTL; {
	case asked < 0 || asked > policy.MaxTTL:
		return 0, badRequest("a ttl is more than zero and at most %s, not %s", policy.MaxTTL, asked)
	case asked == 0:
		return t.template.TTL, nil
	case t.Template == adHoc: // there is no template's to keep to
		return asked, nil
	default:
		return min(asked, t.template.TTL), nil
	}
}
