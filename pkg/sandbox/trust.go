package sandbox

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

// trustVariables name CA bundles, without which TLS fails on many company networks.
var trustVariables = append([]string{"SSL_CERT_DIR", "GIT_SSL_CAPATH"}, bundleVariables...)

// bundleVariables are those that name one file of PEM.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT",
	"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// systemBundles are where distributions keep their roots.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

const caFile, bundleFile, javaFile = "ca.pem", "bundle.pem", "bundle.p12"

// trustTaskCA returns the files with which programs trust the task's CA beside all that
// they did, and points the environment to them, in dir.
func (p *plan) trustTaskCA(ca, dir string) (files []file, err error) {
	variables := slices.Clip(bundleVariables)
	if lookupEnv(p.Env, "npm_config_cafile") != "" { // which npm then goes by alone
		variables = append(variables, "npm_config_cafile")
	}
	var paths []string
	for _, name := range variables {
		if path := lookupEnv(p.Env, name); path != "" {
			paths = append(paths, absolute(path, p.Dir))
		}
	}
	if system, ok := systemBundle(); ok {
		paths = append(paths, system.real)
	}
	texts := []byte(ca)
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		text, _ := readSettings(path) // its program could not have read it either
		texts = append(append(texts, '\n'), strings.TrimPrefix(string(text), "\ufeff")...)
	}

	// Only certificates are copied: root may be reading a file that its caller named.
	var bundle []byte
	var entries []pkcs12.TrustStoreEntry
	seen := map[string]bool{}
	for block, rest := pem.Decode(texts); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
			seen[string(block.Bytes)], bundle = true, append(bundle, pem.EncodeToMemory(block)...)
			entries = append(entries, pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: block.Bytes}, FriendlyName: strconv.Itoa(len(entries))})
		}
	}
	store, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	if err != nil {
		return nil, fmt.Errorf("making the task's trust store: %w", err)
	}

	for _, name := range variables {
		p.setEnv(name, filepath.Join(dir, bundleFile))
	}
	p.setEnv("PAPD_CA", filepath.Join(dir, caFile))
	p.setEnv("JAVA_TOOL_OPTIONS", strings.TrimSpace(lookupEnv(p.Env, "JAVA_TOOL_OPTIONS")+" -Djavax.net.ssl.trustStore="+filepath.Join(dir, javaFile)))
	return []file{{bundleFile, bundle}, {caFile, []byte(ca)}, {javaFile, store}}, nil
}

func systemBundle() (trail, bool) {
	for _, path := range systemBundles {
		if t, ok := existing(path); ok {
			return t, true
		}
	}
	return trail{}, false
}

func (p *plan) setEnv(name, value string) {
	p.Env = append(slices.DeleteFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }), name+"="+value)
}

// mountTrust shows the files to a task. The system's bundle is replaced too, for
// programs that heed no variable.
func (p *plan) mountTrust(l *layout, ca string) error {
	files, err := p.trustTaskCA(ca, taskDir)
	if err != nil {
		return err
	}
	for _, f := range files {
		l.add(mount{Kind: replaced, Path: filepath.Join(taskDir, f.Name), Data: f.Data})
	}
	if system, ok := systemBundle(); ok {
		l.replace(system, files[0].Data)
	}
	return nil
}

// writeTrust is mountTrust for a sub-task, which has no mounts of its own. The caller
// removes p.TrustDir.
func (p *plan) writeTrust(ca string) (err error) {
	if p.TrustDir, err = os.MkdirTemp(taskTemp, "trust-"); err != nil {
		return err
	}
	files, err := p.trustTaskCA(ca, p.TrustDir)
	for i := 0; i < len(files) && err == nil; i++ {
		err = os.WriteFile(filepath.Join(p.TrustDir, files[i].Name), files[i].Data, 0o444)
	}
	return err
}
