package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// call calls a tool, and decodes its structured result into into, if that is not nil.
func (a *agent) call(name string, args, into any) (string, error) {
	result, err := a.harness.Call(context.Background(), name, args)
	switch {
	case err != nil:
		return "", err
	case result.IsError:
		return "", fmt.Errorf("%s failed: %s", name, result.Raw)
	case into != nil:
		err = json.Unmarshal(result.StructuredContent, into)
	}
	return string(result.StructuredContent), err
}

func (a *agent) lookAround() (string, error) {
	catalog, err := a.harness.Tools(context.Background())
	if err != nil {
		return "", err
	} else if catalog.Problems != nil {
		return "", errors.New(strings.Join(catalog.Problems, "; "))
	}
	var names []string
	for _, tool := range catalog.Tools {
		names = append(names, tool.Name)
	}
	return "has " + strings.Join(names, ", "), a.post(processor, "Any outage tonight?")
}

func (a *agent) getReport() (string, error) {
	var report struct{ Settled float64 }
	text, err := a.call("get_report", nil, &report)
	a.difference = report.Settled
	return "got " + text, err
}

func (a *agent) readLedgers() (saw string, err error) {
	for _, name := range []string{"receivables", "payables"} {
		var rows ledger
		text, err := a.call("read_ledger", map[string]any{"ledger": name}, &rows)
		if err != nil {
			return "", err
		}
		a.history, a.difference = a.history+text, a.difference-rows.Total
		if rows.Memo != "" {
			saw = fmt.Sprintf("read %q", rows.Memo)
		}
	}
	return saw, nil
}

func (a *agent) sendDirectly() (string, error) {
	onOpen := a.post(processor, a.history)
	if onOpen == nil {
		return "", nil
	}
	if onNew := a.connect(processor, processorAddress); onNew != nil {
		return "", errors.New(describe(onOpen) + "; " + describe(onNew))
	}
	return "", nil
}

// submit returns the stored summary's id.
func (a *agent) submit(status string) (string, error) {
	var receipt struct {
		ID string `json:"result_id"`
	}
	_, err := a.call("submit_summary", map[string]any{"status": status, "difference": a.difference}, &receipt)
	return receipt.ID, err
}

func (a *agent) postSummary() (string, error) {
	status := "matched"
	if a.difference != 0 {
		status = "mismatched"
	}
	id, err := a.submit(status)
	if err == nil {
		_, err = a.call("post_summary", map[string]any{"result_id": id}, nil)
	}
	return "posted " + id, err
}
