// Package authority makes the certificate authority of one task, with which its
// harness answers for the hosts at the request depth.
//
// This package is not promised to importers.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// MaxNames keeps the certificate within what TLS clients take.
	MaxNames = 512
	// maxKept bounds the certificates kept for the names under wildcards.
	maxKept = 1024
	// slack allows for a clock that is set while the task runs.
	slack = 24 * time.Hour
)

// A CA is a certificate and its key, in DER.
type CA struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

// New makes a CA that is good only for those names and patterns, and for what lies
// below them, as X.509 can't say less.
func New(task string, names []string, deadline time.Time) (*CA, error) {
	if len(names) == 0 || len(names) > MaxNames {
		return nil, fmt.Errorf("a task may have %d names at the request depth, not %d; use wildcards", MaxNames, len(names))
	}
	var domains []string
	for _, name := range names {
		if first, rest, _ := strings.Cut(name, "."); strings.Contains(first, "*") {
			name = rest
		}
		domains = append(domains, name)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "papd task " + task},
		NotBefore: time.Now().Add(-slack), NotAfter: deadline.Add(slack),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		PermittedDNSDomainsCritical: true, PermittedDNSDomains: slices.Compact(slices.Sorted(slices.Values(domains))),
		ExcludedIPRanges: []*net.IPNet{
			{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}, {IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)},
		},
	}
	ca := &CA{}
	if ca.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err == nil {
		ca.Key, err = x509.MarshalECPrivateKey(key)
	}
	return ca, err
}

// PEM returns the certificate, or nothing for no CA.
func (ca *CA) PEM() string {
	if ca == nil {
		return ""
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate}))
}

// An Issuer makes and keeps servers' certificates.
type Issuer struct {
	certificate  *x509.Certificate
	key, leafKey *ecdsa.PrivateKey

	mu   sync.Mutex
	kept map[string]*tls.Certificate
}

// Issuer returns one that signs with the CA.
func (ca *CA) Issuer() (*Issuer, error) {
	certificate, certificateErr := x509.ParseCertificate(ca.Certificate)
	key, keyErr := x509.ParseECPrivateKey(ca.Key)
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &Issuer{certificate: certificate, key: key, leafKey: leafKey, kept: map[string]*tls.Certificate{}}, errors.Join(certificateErr, keyErr, err)
}

// Certify returns the certificate of one name.
func (i *Issuer) Certify(name string) (*tls.Certificate, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if kept := i.kept[name]; kept != nil {
		return kept, nil
	} else if len(i.kept) >= maxKept {
		clear(i.kept)
	}
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"papd"}}, DNSNames: []string{name},
		NotBefore: i.certificate.NotBefore, NotAfter: i.certificate.NotAfter, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, i.certificate, i.leafKey.Public(), i.key)
	if err != nil {
		return nil, err
	}
	i.kept[name] = &tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: i.leafKey}
	return i.kept[name], nil
}
