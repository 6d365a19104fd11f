// The plot of p99 latency against load, as SVG.

package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

const plotLeft, plotRight, plotTop, plotBottom = 70.0, 560.0, 40.0, 340.0

type line struct {
	product, curve   string
	rates, latencies []float64
}

// plot is empty if no point of a curve was measured.
func plot(results []*result) string {
	lines := curves(results)
	if len(lines) == 0 {
		return ""
	}
	var rates, latencies []float64
	for _, l := range lines {
		rates, latencies = append(rates, l.rates...), append(latencies, l.latencies...)
	}
	xTicks, x := logAxis(rates, plotLeft, plotRight)
	yTicks, y := logAxis(latencies, plotBottom, plotTop)

	var svg strings.Builder
	add := func(layout string, arguments ...any) { fmt.Fprintf(&svg, layout+"\n", arguments...) }
	text := func(x, y float64, anchor, content string) {
		add(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, content)
	}
	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 390" font-family="sans-serif" font-size="13">`)
	add(`<rect width="720" height="390" fill="white"/>`)
	text(plotLeft, 22, "start", "p99 from producer to consumer")
	text((plotLeft+plotRight)/2, 380, "middle", "records a second")
	for _, tick := range xTicks {
		add(`<path d="M%.1f %gV%g" stroke="#ddd"/>`, x(tick), plotTop, plotBottom)
		text(x(tick), plotBottom+18, "middle", format(tick, ""))
	}
	for _, tick := range yTicks {
		add(`<path d="M%g %.1fH%g" stroke="#ddd"/>`, plotLeft, y(tick), plotRight)
		text(plotLeft-8, y(tick)+4, "end", format(tick, " ms"))
	}
	for i, l := range lines {
		colour := map[string]string{klamm: "#0072b2", kafka: "#d55e00"}[l.product]
		style := fmt.Sprintf(`fill="none" stroke="%s" stroke-width="2"`, colour)
		if l.curve == acksText(acksLeader) {
			style += ` stroke-dasharray="5 4"`
		}
		var points []string
		for j, rate := range l.rates {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x(rate), y(l.latencies[j])))
			add(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x(rate), y(l.latencies[j]), colour)
		}
		add(`<polyline points="%s" %s/>`, strings.Join(points, " "), style)
		legend := plotTop + 10 + 22*float64(i)
		add(`<path d="M%g %gh24" %s/>`, plotRight+14, legend, style)
		text(plotRight+44, legend+4, "start", l.product+", "+l.curve)
	}
	add("</svg>")
	return svg.String()
}

func curves(results []*result) (lines []*line) {
	for _, product := range []string{klamm, kafka} {
		var current *line
		for _, r := range results {
			if r.workload.curve == "" || len(r.samples[product]) == 0 {
				continue
			}
			if current == nil || current.curve != r.workload.curve {
				current = &line{product: product, curve: r.workload.curve}
				lines = append(lines, current)
			}
			current.rates = append(current.rates, r.figure(product, rate))
			current.latencies = append(current.latencies, r.figure(product, p99))
		}
	}
	return lines
}

// logAxis spans the whole powers of ten around values, give or take a measurement's noise.
func logAxis(values []float64, from, to float64) (ticks []float64, position func(float64) float64) {
	low := math.Floor(math.Log10(slices.Min(values)) + 0.02)
	high := max(low+1, math.Ceil(math.Log10(slices.Max(values))-0.02))
	for power := low; power <= high; power++ {
		ticks = append(ticks, math.Pow(10, power))
	}
	return ticks, func(value float64) float64 { return from + (to-from)*(math.Log10(value)-low)/(high-low) }
}
