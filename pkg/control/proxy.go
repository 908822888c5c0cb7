package control

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/tunnel"
	"github.com/papd/papd/pkg/upstream"
)

// openProxy prepares the corporate proxy, and returns the rules that send all TCP to it.
func (d *Daemon) openProxy() ([]policy.AddressRule, error) {
	p := d.config.Proxy
	if p == nil {
		return nil, nil
	}
	transport, err := d.transport()
	if err != nil {
		return nil, err
	}
	d.proxy = tunnel.NewProxy(p.URL, upstream.NewSecret(p.Credential, &upstream.Needs{Secret: func(context.Context) (string, error) {
		if p.Credential.File == "" {
			return p.Password, nil
		}
		return readSecret(p.Credential)
	}}), transport)
	rules := p.Bypass.Marked(policy.Direct)
	// To the proxy a link-local address is another machine.
	for prefix, marks := range map[string]policy.Marks{"::/0": policy.Tunnelled, "169.254.0.0/16": policy.Direct, "fe80::/10": policy.Direct} {
		rules = append(rules, policy.AddressRule{
			Prefix: netip.MustParsePrefix(prefix), Grant: policy.Grant{Protocol: policy.TCP, Ports: policy.AllPorts, Marks: marks},
		})
	}
	return rules, nil
}

// proxyAddresses returns those at which the proxy may listen. One on this host may on any of its own.
func (d *Daemon) proxyAddresses() []netip.Addr {
	if d.proxy == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), guardWait)
	defer cancel()
	addresses := d.addressesOf(ctx, d.config.Proxy.URL.Hostname())
	if slices.ContainsFunc(addresses, d.networks.own.hasAddress) {
		own, err := hostAddresses()
		warn("list the host's addresses", err)
		addresses = append(addresses, own...)
	}
	return addresses
}

// checkProxyClosed refuses a template that opens the proxy by name or by address.
func (d *Daemon) checkProxyClosed(t *policy.Template) error {
	if d.proxy == nil {
		return nil
	}
	hosts := []string{d.config.Proxy.URL.Hostname()}
	for _, address := range d.proxyAddresses() {
		hosts = append(hosts, address.String())
	}
	if err := d.config.Proxy.CheckClosed(t, hosts...); err != nil {
		return forbidden("%v", err)
	}
	return nil
}

// addressesOf takes a name or an address.
func (d *Daemon) addressesOf(ctx context.Context, host string) []netip.Addr {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address.Unmap()}
	}
	addresses, _ := d.resolver.Addresses(ctx, host)
	return addresses
}

// transport returns one for the daemon's own requests.
func (d *Daemon) transport() (*http.Transport, error) {
	roots, err := d.config.ReadTrustRoots()
	if err != nil {
		return nil, fmt.Errorf("trust_roots: %w", err)
	}
	return upstream.NewTransport(roots)
}
