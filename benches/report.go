// The results as Markdown and JSON.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// publish prints and stores the results. A failed workload is an error; a missed target is not.
func publish(results []*result) error {
	addSpeedUps(results)
	markdown := figureTable(results) + resourceTable(results)
	var failures []error
	for _, r := range results {
		for name, err := range r.failures {
			failures = append(failures, fmt.Errorf("%s failed in %s: %w", name, r.workload.name, err))
		}
	}
	fmt.Print(markdown)
	encoded, err := encodeJSON(results)
	if err != nil {
		return err
	}
	files := map[string]string{"results.md": markdown, "results.json": string(encoded), "latency.svg": plot(results)}
	for name, content := range files {
		if content != "" {
			failures = append(failures, os.WriteFile(filepath.Join(options.out, name), []byte(content), 0o644))
		}
	}
	log.Printf("results and broker logs are in %s", options.out)
	return errors.Join(failures...)
}

func addSpeedUps(results []*result) {
	for _, r := range results {
		base := slices.IndexFunc(results, func(other *result) bool { return other.workload.name == r.workload.scales })
		if base < 0 {
			continue
		}
		for name, samples := range r.samples {
			for _, s := range samples {
				if oneCore := results[base].figure(name, rate); oneCore > 0 {
					s[speedUp] = s[rate] / oneCore
				}
			}
		}
	}
}

func (r *result) figure(product string, m metric) float64 {
	if m != peakResident {
		return median(r.samples[product], m)
	}
	// The peak is never reset within a workload, so the last sample has the highest.
	samples := r.samples[product]
	return median(samples[max(0, len(samples)-1):], m)
}

func (r *result) cell(product string, m metric) string {
	if r.failures[product] != nil {
		return "failed"
	}
	return format(r.figure(product, m), m.unit)
}

func (r *result) verdict(t target) string {
	return t.verdict(r.figure(klamm, t.metric), r.figure(kafka, t.metric))
}

func (r *result) label(m metric) string {
	if m.unit == "" {
		return r.workload.unit + " " + m.label
	}
	return m.label
}

// summary is one product's line in the progress log.
func (r *result) summary(product string) string {
	var parts []string
	for _, t := range slices.Concat(r.workload.targets, []target{shown(brokerShare), shown(loadShare), shown(jitShare), shown(stolenShare), shown(peakResident)}) {
		if cell := r.cell(product, t.metric); cell != "" {
			parts = append(parts, r.label(t.metric)+" "+cell)
		}
	}
	return strings.Join(parts, ", ")
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func header(cells ...string) string {
	return row(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}

func figureTable(results []*result) string {
	table := header("Workload", "Figure", "Klamm", "Kafka", "Times better", "Target", "Verdict")
	for _, r := range results {
		title := fmt.Sprintf("%s (`%s`)", r.workload.about, r.workload.name)
		for _, t := range r.workload.targets {
			m := t.metric
			ratio := m.advantage(r.figure(klamm, m), r.figure(kafka, m))
			table += row(title, r.label(m), r.cell(klamm, m), r.cell(kafka, m), format(ratio, "x"), t.String(), r.verdict(t))
			title = ""
		}
	}
	return table
}

// resourceTable shows who was the limit: a load near 100% hides what the broker could do.
func resourceTable(results []*result) string {
	rows := ""
	for _, r := range results {
		if math.IsNaN(r.figure(klamm, brokerShare)) && math.IsNaN(r.figure(kafka, brokerShare)) {
			continue
		}
		memory := bounded(peakResident, r.workload.memoryLimit)
		rows += row("`"+r.workload.name+"`",
			r.cell(klamm, brokerShare), r.cell(klamm, loadShare), r.cell(klamm, stolenShare),
			r.cell(kafka, brokerShare), r.cell(kafka, loadShare), r.cell(kafka, stolenShare), r.cell(kafka, jitShare),
			r.cell(klamm, peakResident), r.cell(kafka, peakResident), memory.String(), r.verdict(memory))
	}
	if rows == "" {
		return ""
	}
	return "\n" + header("Workload", "Klamm CPU", "Its load", "Stolen", "Kafka CPU", "Its load", "Stolen", "Its JIT",
		"Klamm peak", "Kafka peak", "Target", "Verdict") + rows
}

func encodeJSON(results []*result) ([]byte, error) {
	type figure struct {
		Metric  metric   `json:"metric"`
		Klamm   *float64 `json:"klamm,omitempty"`
		Kafka   *float64 `json:"kafka,omitempty"`
		Ratio   *float64 `json:"times_better,omitempty"`
		Target  string   `json:"target,omitempty"`
		Verdict string   `json:"verdict,omitempty"`
	}
	type entry struct {
		Name     string              `json:"name"`
		About    string              `json:"about"`
		Unit     string              `json:"unit,omitempty"`
		Figures  []figure            `json:"figures"`
		Samples  map[string][]sample `json:"samples"`
		Failures map[string]string   `json:"failures,omitempty"`
	}
	finite := func(value float64) *float64 {
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return nil
		}
		return &value
	}
	var entries []entry
	for _, r := range results {
		w := r.workload
		e := entry{Name: w.name, About: w.about, Unit: w.unit, Samples: r.samples, Failures: map[string]string{}}
		for _, t := range slices.Concat(w.targets, []target{bounded(peakResident, w.memoryLimit)}) {
			ours, theirs := r.figure(klamm, t.metric), r.figure(kafka, t.metric)
			ratio := t.metric.advantage(ours, theirs)
			e.Figures = append(e.Figures, figure{t.metric, finite(ours), finite(theirs), finite(ratio), t.String(), r.verdict(t)})
		}
		for name, err := range r.failures {
			e.Failures[name] = err.Error()
		}
		entries = append(entries, e)
	}
	return json.MarshalIndent(map[string]any{
		"seconds": options.window.Seconds(), "repeats": options.repeats, "workloads": entries,
	}, "", "  ")
}
