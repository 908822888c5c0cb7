package registry

import (
	"errors"
	"slices"
	"strings"
)

// pipScript prints the options that "pip install" would have. No pip command
// shows its defaults, or the host that serves the default index's files. A
// Python without pip still has the wheel that it puts into a venv.
const pipScript = `
import glob, importlib.util, json, os, sys, sysconfig
sys.path[:] = [p for p in sys.path if p]
if not importlib.util.find_spec("pip"):
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for d in sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled, bundled:
        sys.path += glob.glob(os.path.join(d, "pip-*.whl"))
import pip
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
command = create_command("install")
o, _ = command.parse_args([])
json.dump({
    "index": o.index_url, "extra": o.extra_index_urls, "links": o.find_links,
    "none": bool(o.no_index), "cert": o.cert, "trusted": o.trusted_hosts,
    "default": PyPI.simple_url, "storage": PyPI.file_storage_domain,
    "files": [pip.__file__] + [f for _, fs in command.parser.config.iter_config_files() for f in fs],
}, sys.stdout)
`

func askPip(q *inquiry) error {
	var pip struct {
		Index, Cert, Default, Storage string
		Extra, Links, Trusted, Files  []string
		None                          bool
	}
	if err := q.runJSON(&pip, nil, "-B", "-c", pipScript); err != nil {
		return err
	}
	q.files = append(q.files, pip.Files...)
	q.set("PIP_CERT", pip.Cert)
	q.set("PIP_TRUSTED_HOST", strings.Join(pip.Trusted, " "))
	q.pass("REQUESTS_CA_BUNDLE")
	err := q.allowAndSet("PIP_FIND_LINKS", pip.Links...)
	if pip.None {
		q.set("PIP_NO_INDEX", "1")
		return err
	}
	isDefault := func(index string) bool { return strings.TrimSuffix(index, "/") == pip.Default }
	if isDefault(pip.Index) || slices.ContainsFunc(pip.Extra, isDefault) {
		q.found.To = append(q.found.To, pip.Storage)
	}
	return errors.Join(err, q.allowAndSet("PIP_INDEX_URL", pip.Index), q.allowAndSet("PIP_EXTRA_INDEX_URL", pip.Extra...))
}
