// Command collector is the OpenTelemetry Collector's OTLP receiver, with a
// consumer that prints each log record as a line of JSON. It is a module of its
// own so that papd depends on none of it.
//
// Usage: collector CONFIG [REFUSE]
//
// CONFIG is the receiver's configuration, as JSON. A request with a record whose
// body holds REFUSE fails for good.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func main() {
	if err := start(os.Args[1], strings.Join(os.Args[2:], "")); err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(os.Stderr, "ready")
	select {}
}

func start(settings, refuse string) error {
	var keys map[string]any
	if err := json.Unmarshal([]byte(settings), &keys); err != nil {
		return err
	}
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	if err := confmap.NewFromStringMap(keys).Unmarshal(config); err != nil {
		return err
	}
	var printing sync.Mutex
	printer, err := consumer.NewLogs(func(_ context.Context, logs plog.Logs) error {
		printing.Lock()
		defer printing.Unlock()
		return printLogs(logs, refuse)
	})
	if err != nil {
		return err
	}
	receiver, err := factory.CreateLogs(context.Background(), receivertest.NewNopSettings(factory.Type()), config, printer)
	if err != nil {
		return err
	}
	return receiver.Start(context.Background(), componenttest.NewNopHost())
}

func printLogs(logs plog.Logs, refuse string) error {
	var lines strings.Builder
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			for _, r := range scope.LogRecords().All() {
				if refuse != "" && strings.Contains(r.Body().AsString(), refuse) {
					return consumererror.NewPermanent(errors.New("this record is not welcome"))
				}
				if err := json.NewEncoder(&lines).Encode(map[string]any{
					"Resource": resource.Resource().Attributes().AsRaw(), "Scope": scope.Scope().Name(),
					"Time": r.Timestamp().AsTime(), "Observed": r.ObservedTimestamp().AsTime(),
					"Severity": r.SeverityNumber().String(), "SeverityText": r.SeverityText(), "EventName": r.EventName(),
					"TraceID": r.TraceID().String(), "SpanID": r.SpanID().String(),
					"Attributes": r.Attributes().AsRaw(), "Body": r.Body().AsRaw(),
				}); err != nil {
					return err
				}
			}
		}
	}
	_, err := os.Stdout.WriteString(lines.String())
	return err
}
