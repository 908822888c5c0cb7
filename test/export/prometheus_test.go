package export

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

const monitoring = "../../packaging/monitoring/"

// A prometheus scrapes one daemon, with the shipped rules.
type prometheus struct {
	*lab.Cmd
	t      *testing.T
	client *http.Client
}

func shipped(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(monitoring + name)
	lab.Check(t, err)
	return string(text)
}

func startPrometheus(t *testing.T, p *lab.Papd) prometheus {
	t.Helper()
	p.WriteFile(lab.Root, "rules.yaml", shipped(t, "papd.rules.yaml"))
	p.WriteFile(lab.Root, "prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 500ms}
rule_files: [rules.yaml]
scrape_configs: [{job_name: papd, static_configs: [{targets: [%q]}]}]`, p.MetricsAddress))
	cmd := p.Program("prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:9090").Start()
	t.Cleanup(func() { // before its directory goes
		cmd.Signal(os.Kill)
		cmd.Wait()
	})
	cmd.WaitOutput("Server is ready")
	return prometheus{cmd, t, &http.Client{Transport: &http.Transport{DialContext: p.Host.DialContext, DisableKeepAlives: true}}}
}

// values returns those of a query's series that are numbers.
func (s prometheus) values(query string) (values []string) {
	s.t.Helper()
	response, err := s.client.PostForm("http://127.0.0.1:9090/api/v1/query", url.Values{"query": {query}})
	lab.Check(s.t, err)
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []struct{ Value [2]any } }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		s.t.Fatalf("%s: %v %s", query, err, answer.Error)
	}
	for _, series := range answer.Data.Result {
		if value := fmt.Sprint(series.Value[1]); value != "NaN" {
			values = append(values, value)
		}
	}
	return values
}

func (s prometheus) await(query string) {
	s.t.Helper()
	s.WaitUntil("result for "+query, func() bool { return len(s.values(query)) > 0 })
}

// dashboardQueries returns each panel's and each variable's, as Grafana would send them.
func dashboardQueries(t *testing.T, instance string) (queries []string) {
	t.Helper()
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	text := strings.NewReplacer("$instance", instance, "$template", "(job|watch)", "$__rate_interval", "5m", "$__range", "1h").Replace(shipped(t, "papd.dashboard.json"))
	lab.Check(t, json.Unmarshal([]byte(text), &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			labelValues := regexp.MustCompile(`^label_values\((\w+)\{?(.*?)\}?, (\w+)\)$`)
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, `$1{$3!="", $2}`))
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func TestPrometheusAlertsOnARealDaemonAndAnswersTheDashboard(t *testing.T) {
	p := prepare(t, fmt.Sprintf(siem, ""))
	p.HTTPS("203.0.113.9:4318", nil)
	p.Start()
	server := startPrometheus(t, p)
	task := p.Probe("--template", "job")
	lab.Check(t, task.Reach("tls://a.test:443"))
	server.await(`papd:denied:increase5m{template="job", reason="ratcheted"} == 0`)
	lab.Equal(t, "alerts on a good task", len(server.values(`ALERTS{alertstate="firing"}`)), 0)

	crossTheRatchet(t, task)
	server.await(`ALERTS{alertname="PapdDeniedAfterTransition", alertstate="firing", template="job"}`)
	lab.Equal(t, "surges so far", len(server.values(`ALERTS{alertname="PapdDenialSurge"}`)), 0)
	_, err := task.Sweep("203.0.113.66", 200)
	lab.Check(t, err)
	server.await(`ALERTS{alertname="PapdDenialSurge", alertstate="firing", template="job"}`)

	lab.Check(t, p.Probe("--template", "watch").Reach("tls://a.test:443"))

	// A metric's name that is out of date would give no error, and no alert.
	queries := regexp.MustCompile(`papd[_:][\w:]+`).FindAllString(shipped(t, "papd.rules.yaml"), -1)
	for _, query := range append(queries, dashboardQueries(t, p.MetricsAddress)...) {
		server.await(query)
	}
	lab.Lacks(t, server.Output().Stderr, "Evaluating rule failed")

	p.Kill()
	server.await(`ALERTS{alertname="PapdDown"}`)
}
