//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/bench/internal/wire"
)

type pairing struct{ scenario, broker string }

// outcome is how one broker did in one scenario, over all rounds.
type outcome struct {
	rounds  [][]figure
	failure error
}

type results map[pairing]outcome

// medians returns nothing if any round failed, or none ran.
func (o outcome) medians() []figure {
	if o.failure != nil || len(o.rounds) == 0 {
		return nil
	}
	medians := slices.Clone(o.rounds[0])
	for row := range medians {
		var values []float64
		for _, round := range o.rounds {
			values = append(values, round[row].value)
		}
		slices.Sort(values)
		medians[row].value = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return medians
}

func (r results) markdown(plan *plan) string {
	protocol := "3.1.1"
	if plan.clients.Version == wire.V5 {
		protocol = "5"
	}
	if plan.clients.Transport != load.TCP {
		protocol += " over " + plan.clients.Transport.String()
	}
	text := fmt.Sprintf("MQTT %s, %d-byte payloads, %v a run, median of %d; broker on CPU %v, load on CPU %v.",
		protocol, plan.clients.PayloadBytes, plan.duration, plan.rounds, plan.brokerCPUs, plan.loadCPUs)
	if len(plan.brokers) > 1 {
		text += fmt.Sprintf(" Ratios are to %s.", plan.baseline)
	}
	heading := []string{"Scenario", "Measure"}
	for _, broker := range plan.brokers {
		heading = append(heading, broker.name)
	}
	text += "\n\n" + tableRow(heading) + "|---|---|" + strings.Repeat("---:|", len(plan.brokers)) + "\n"
	var failures string
	for _, scenario := range plan.scenarios {
		for row, label := range r.labels(plan, scenario.name) {
			cells := []string{scenario.name, label}
			for _, broker := range plan.brokers {
				cells = append(cells, r.cell(pairing{scenario.name, broker.name}, plan.baseline, row))
			}
			text += tableRow(cells)
		}
		for _, broker := range plan.brokers {
			if failure := r[pairing{scenario.name, broker.name}].failure; failure != nil {
				// Indented, so that words from the broker's log are not read as Markdown.
				failures += fmt.Sprintf("    %s, %s: %v\n", scenario.name, broker.name, failure)
			}
		}
	}
	if failures != "" {
		text += "\nFailed runs:\n\n" + failures
	}
	return text
}

// labels names a scenario's rows. A cluster has more of them than other brokers,
// after the same first ones. If every broker failed, there is one blank row.
func (r results) labels(plan *plan, scenario string) []string {
	var labels []string
	for _, broker := range plan.brokers {
		figures := r[pairing{scenario, broker.name}].medians()
		for _, figure := range figures[min(len(labels), len(figures)):] {
			labels = append(labels, figure.label)
		}
	}
	if labels == nil {
		return []string{""}
	}
	return labels
}

func (r results) cell(key pairing, baseline string, row int) string {
	if r[key].failure != nil {
		return "failed"
	}
	medians := r[key].medians()
	if medians == nil {
		return "not run"
	}
	if row >= len(medians) {
		return ""
	}
	own, reference := medians[row], r[pairing{key.scenario, baseline}].medians()
	if key.broker == baseline || own.unit == unitShare || row >= len(reference) || reference[row].value <= 0 {
		return own.String()
	}
	return fmt.Sprintf("%v (%.2f×)", own, own.value/reference[row].value)
}

func tableRow(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// summary describes one run in a line.
func summary(figures []figure, failure error) string {
	if failure != nil {
		return "failed: " + failure.Error()
	}
	var parts []string
	for _, figure := range figures {
		parts = append(parts, fmt.Sprintf("%s %v", figure.label, figure))
	}
	return strings.Join(parts, "; ")
}
