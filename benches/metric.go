// The kinds of figure that workloads report, and targets for them.

package main

import (
	"fmt"
	"math"
	"slices"
)

type metric struct {
	key string
	// label and unit are for people. Rates take the workload's unit before their label.
	label, unit    string
	higherIsBetter bool
}

var (
	rate         = metric{"per_second", "a second", "", true}
	perCPU       = metric{"per_cpu_second", "a broker CPU second", "", true}
	speedUp      = metric{"speed_up", "rate over one core's", "x", true}
	drainRate    = metric{"backlog_mb_per_second", "backlog read", " MB/s", true}
	p50          = metric{"p50_ms", "p50", " ms", false}
	p99          = metric{"p99_ms", "p99", " ms", false}
	elapsed      = metric{"seconds", "time", " s", false}
	brokerCPU    = metric{"broker_cpu_seconds", "broker CPU", " s", false}
	startTime    = metric{"start_ms", "exec to a Metadata reply", " ms", false}
	fillTime     = metric{"fill_seconds", "create and fill", " s", false}
	recoveryTime = metric{"recovery_seconds", "serving again after kill -9", " s", false}
	longestWait  = metric{"longest_wait_seconds", "longest wait for an ack", " s", false}
	electionTime = metric{"new_leader_seconds", "until a survivor names new leaders", " s", false}
	idleCPU      = metric{"idle_cpu_percent", "idle CPU", "%", false}
	resident     = metric{"resident_mib", "idle resident memory", " MiB", false}
	peakResident = metric{"peak_resident_mib", "peak resident memory", " MiB", false}
	memoryGrowth = metric{"memory_growth", "memory, last third over first", "x", false}
	brokerShare  = metric{"broker_cpu_percent", "broker CPU", "%", false}
	loadShare    = metric{"load_cpu_percent", "load CPU", "%", false}
	jitShare     = metric{"jit_cpu_percent", "JIT compiler CPU", "%", false}
	stolenShare  = metric{"stolen_cpu_percent", "CPU withheld by the host", "%", false}
)

// MarshalText makes a metric usable as a JSON key.
func (m metric) MarshalText() ([]byte, error) { return []byte(m.key), nil }

// A sample is the figures of one measurement.
type sample map[metric]float64

// median is NaN if no sample has the metric. Of an even count it is the mean of the middle two.
func median(samples []sample, m metric) float64 {
	var values []float64
	for _, s := range samples {
		if value, ok := s[m]; ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// A target is what Klamm has to reach in one figure: a ratio to Kafka, a bound, or nothing.
type target struct {
	metric       metric
	ratio, bound float64
}

func times(m metric, ratio float64) target   { return target{metric: m, ratio: ratio} }
func bounded(m metric, bound float64) target { return target{metric: m, bound: bound} }
func shown(m metric) target                  { return target{metric: m} }

// advantage is how many times better Klamm's figure is than Kafka's.
func (m metric) advantage(klamm, kafka float64) float64 {
	if m.higherIsBetter {
		return klamm / kafka
	}
	return kafka / klamm
}

// verdict is empty without a target or without the figures to judge it by.
func (t target) verdict(klamm, kafka float64) string {
	var margin float64
	switch {
	case t.ratio != 0:
		margin = t.metric.advantage(klamm, kafka) / t.ratio
	case t.bound != 0:
		margin = t.metric.advantage(klamm, t.bound)
	default:
		return ""
	}
	switch {
	case math.IsNaN(margin):
		return ""
	case margin >= 1:
		return "met"
	}
	return "missed"
}

func (t target) String() string {
	switch {
	case t.ratio != 0:
		return fmt.Sprintf("%gx", t.ratio)
	case t.bound == 0:
		return ""
	case t.metric.higherIsBetter:
		return fmt.Sprintf("at least %g%s", t.bound, t.metric.unit)
	}
	return fmt.Sprintf("at most %g%s", t.bound, t.metric.unit)
}

// format gives three significant digits, and nothing for a missing figure.
func format(value float64, unit string) string {
	if math.IsNaN(value) {
		return ""
	}
	prefix := ""
	for _, next := range []string{" k", " M", " G"} {
		if unit != "" || value < 999.5 {
			break
		}
		value, prefix = value/1000, next
	}
	if value >= 100 {
		return fmt.Sprintf("%.0f%s%s", value, prefix, unit)
	}
	return fmt.Sprintf("%.3g%s%s", value, prefix, unit)
}
