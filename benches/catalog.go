// Every workload, with the figures that it shows and their targets.

package main

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type workload struct {
	name, group, about string
	setup              *setup
	run                runner
	// unit names the work that the rates count.
	unit    string
	targets []target
	// memoryLimit bounds Klamm's peak resident MiB, unless zero.
	memoryLimit float64
	// scales names the same load on one core.
	scales string
	// curve names the line of the latency plot that this workload is a point of.
	curve string
	// tls and settings are what the workload needs of its setup.
	tls      bool
	settings settings
}

type runner func(*cluster) ([]sample, error)

var (
	// serving has deleted data leave the disk at once. Kafka would otherwise delete nothing in its first 30 s.
	serving = settings{"log.segment.delete.delay.ms": "0", "log.retention.check.interval.ms": "5000", "log.initial.task.delay.ms": "0"}

	oneNode    = &setup{name: "one-node", nodes: 1, cores: 1, settings: serving}
	twoCores   = &setup{name: "two-cores", nodes: 1, cores: 2, settings: serving}
	threeNodes = &setup{name: "three-nodes", nodes: 3, cores: 2, settings: serving}

	oneRecord  = batchShape{records: 1, valueBytes: 100}
	keyedBatch = batchShape{records: 9, keyBytes: 8, valueBytes: 92}
	batch16K   = batchShape{records: 148, valueBytes: 100}
	batch512K  = batchShape{records: 512, valueBytes: 1000}

	single  = produce{producers: 32, partitions: 8, batch: oneRecord}
	keyed   = produce{producers: 50, partitions: 48, keyed: true, batch: keyedBatch}
	batched = produce{producers: 8, partitions: 8, batch: batch16K}
)

func catalog() []*workload {
	return slices.Concat(
		group("one-node", oneNode, oneNodeTable()),
		group("footprint", nil, footprint()),
		group("three-nodes", threeNodes, threeNodeTable()),
		group("failover", threeNodes, failovers()),
		group("clients", oneNode, realClients()),
		group("codecs", oneNode, codecs()),
		group("sizes", oneNode, sizes()),
		group("connections", oneNode, connections()),
		group("consumers", oneNode, consumers()),
		group("tls", oneNode, encrypted()),
		group("curve", oneNode, latencyCurve()),
		group("cores", twoCores, scaling()),
		group("bounds", oneNode, bounds()),
		group("long", oneNode, long()),
	)
}

func group(name string, s *setup, workloads []*workload) []*workload {
	for _, w := range workloads {
		w.group = name
		if w.setup == nil {
			w.setup = s
		}
	}
	return workloads
}

// throughput is a workload judged by work per broker CPU second and by rate.
// A target of zero means that the figure is only shown.
func throughput(name, about, unit string, run runner, perCPUTarget, rateTarget float64) *workload {
	return &workload{name: name, about: about, unit: unit, run: run,
		targets: []target{times(perCPU, perCPUTarget), times(rate, rateTarget)}}
}

func producing(name, about string, p produce, acks int16, perCPUTarget, rateTarget float64) *workload {
	p.acks = acks
	return throughput(name, about+", "+acksText(acks), "records", steady(p.start), perCPUTarget, rateTarget)
}

func latency(name, about string, t tail, p99Target float64) *workload {
	return &workload{name: name, unit: "records", run: spanning(t.start),
		about:   fmt.Sprintf("%s at %d records/s, %s", about, t.rate, acksText(t.acks)),
		targets: []target{times(p99, p99Target), shown(p50), shown(perCPU)}}
}

func acksText(acks int16) string {
	if acks == acksAll {
		return "acks=all"
	}
	return "acks=1"
}

// compressed sends batches of JSON records that fill 16 KiB before compression.
func compressed(codec kgo.CompressionCodec) produce {
	return produce{producers: 8, partitions: 8, batch: batchShape{records: 32, valueBytes: 500, json: true, codec: codec}}
}

const (
	aboutSingle  = "One 100 B record a request, 32 producers"
	aboutKeyed   = "Keyed 1 KB batches, 50 producers"
	aboutBatched = "16 KiB batches of 100 B records"
	aboutCommits = "Offset commits, 32 clients"
	aboutLatency = "Producer to consumer"
)

func oneNodeTable() []*workload {
	large := produce{producers: 4, partitions: 4, batch: batch512K}
	table := []*workload{
		producing("single", aboutSingle, single, acksLeader, 5, 2),
		producing("single-all", aboutSingle, single, acksAll, 5, 2),
		producing("keyed", aboutKeyed, keyed, acksLeader, 4, 2),
		producing("keyed-all", aboutKeyed, keyed, acksAll, 4, 2),
		producing("batched", aboutBatched, batched, acksLeader, 3, 2),
		producing("batched-all", aboutBatched, batched, acksAll, 3, 2),
		producing("lz4", "lz4 batches of 500 B JSON records", compressed(kgo.Lz4Compression()), acksLeader, 3, 2),
		producing("large", "512 KB batches of 1 KB records", large, acksLeader, 3, 0.8),
		throughput("backlog", "Reading a cached backlog", "bytes", steady(backlog{}.start), 1.5, 0.8),
		throughput("commits", aboutCommits, "commits", steady(commits{clients: 32}.start), 5, 2),
		throughput("transactions", "Transactions of two records, 16 clients", "transactions",
			steady(transactions{clients: 16}.start), 10, 2),
		latency("latency", aboutLatency, tail{rate: 5000, acks: acksLeader}, 4),
		latency("latency-all", aboutLatency, tail{rate: 5000, acks: acksAll}, 2),
	}
	for _, w := range table {
		w.memoryLimit = 128
	}
	return table
}

func footprint() []*workload {
	return []*workload{
		{name: "start", about: "First start", run: firstStart,
			setup:   &setup{name: "start", nodes: 1, cores: 1, cold: true},
			targets: []target{times(startTime, 200), times(resident, 35)}},
		{name: "partitions-10k", about: "10,000 partitions", run: manyPartitions(10_000),
			setup:   &setup{name: "partitions-10k", nodes: 1, cores: 1, cold: true},
			targets: []target{times(fillTime, 4), times(resident, 10), times(recoveryTime, 10), bounded(idleCPU, 1)}},
	}
}

func threeNodeTable() []*workload {
	// Each node leads as many partitions as the others, and a keyed request still holds dozens.
	single, keyed, batched := single, keyed, batched
	single.partitions, keyed.partitions, batched.partitions, batched.producers = 6, 96, 6, 6
	const three = "Three nodes: "
	return []*workload{
		producing("3-single", three+aboutSingle, single, acksAll, 5, 2),
		producing("3-keyed", three+aboutKeyed, keyed, acksAll, 4, 2),
		producing("3-batched", three+aboutBatched, batched, acksAll, 3, 2),
		throughput("3-commits", three+aboutCommits, "commits", steady(commits{clients: 32}.start), 5, 2),
		latency("3-latency", three+aboutLatency, tail{rate: 5000, acks: acksAll}, 2),
	}
}

func failovers() []*workload {
	after := func(name, about string, signal syscall.Signal, seconds float64) *workload {
		return &workload{name: name, about: "The leader of the partitions and the quorum gets " + about,
			run: trials(failover{signal}.run), targets: []target{bounded(longestWait, seconds), shown(electionTime)}}
	}
	return []*workload{
		after("sigterm", "SIGTERM", syscall.SIGTERM, 0.15),
		after("sigstop", "SIGSTOP", syscall.SIGSTOP, 3),
		after("sigkill", "kill -9", syscall.SIGKILL, 0.75),
	}
}

func realClients() []*workload {
	client := func(name, about string, t tool) *workload {
		return throughput(name, about, "records", warmTrials(t.run), 2, 1)
	}
	return []*workload{
		client("java-producer", "kafka-producer-perf-test, 100 B records", javaProducer),
		client("java-consumer", "kafka-consumer-perf-test, 100 B records", javaConsumer),
		client("java-e2e", "kafka-e2e-latency, acks=1", javaEndToEnd("1")),
		client("java-e2e-all", "kafka-e2e-latency, acks=all", javaEndToEnd("all")),
		client("kcat-producer", "librdkafka producing through kcat, 100 B records", kcatProducer),
		client("kcat-consumer", "librdkafka consuming through kcat, 100 B records", kcatConsumer),
	}
}

func codecs() []*workload {
	with := func(name string, codec kgo.CompressionCodec) *workload {
		return producing("codec-"+name, "500 B JSON records, codec "+name, compressed(codec), acksAll, 0, 0)
	}
	return []*workload{
		with("none", kgo.NoCompression()),
		with("gzip", kgo.GzipCompression()),
		with("snappy", kgo.SnappyCompression()),
		with("lz4", kgo.Lz4Compression()),
		with("zstd", kgo.ZstdCompression()),
	}
}

func sizes() (workloads []*workload) {
	for size := 10; size <= 1_000_000; size *= 10 {
		p := batched
		p.batch = batchShape{records: max(1, 16_000/(size+8)), valueBytes: size}
		about := fmt.Sprintf("%d B records, %d a batch", size, p.batch.records)
		workloads = append(workloads, producing(fmt.Sprint("size-", size), about, p, acksAll, 0, 0))
	}
	return workloads
}

func connections() (workloads []*workload) {
	for _, count := range []int{1, 50, 2000} {
		p := single
		p.producers = count
		about := fmt.Sprintf("One 100 B record a request, connections: %d", count)
		workloads = append(workloads, producing(fmt.Sprint("connections-", count), about, p, acksAll, 0, 0))
	}
	return workloads
}

func consumers() []*workload {
	rebalancing := func(name string, r rebalance) *workload {
		return &workload{name: "rebalance-" + name, about: "100 members share 1,000 partitions, " + name + " protocol",
			run: warmTrials(r.run), settings: quickHeartbeats, targets: []target{shown(elapsed), shown(brokerCPU)}}
	}
	compacting := throughput("compaction", "Compacting 2 M records of 50,000 keys", "records", warmTrials(compaction), 0, 0)
	compacting.settings = eagerCleaner
	loose := produce{producers: 1, partitions: 100, keyed: true, acks: acksLeader,
		batch: batchShape{records: 40, valueBytes: 1000}, pause: 250 * time.Millisecond}
	return []*workload{
		latency("tailing-groups", "10 groups tailing one topic", tail{rate: 5000, acks: acksAll, groups: 10}, 0),
		latency("latency-mixed", "Beside 16 MB/s of 40 KB batches at acks=1 to 100 partitions",
			tail{rate: 5000, acks: acksAll, beside: &loose}, 0),
		throughput("read-committed", "Reading a cached backlog of transactions, read_committed", "bytes",
			steady(backlog{transactional: true}.start), 0, 0),
		rebalancing("classic", rebalance{}),
		rebalancing("consumer", rebalance{serverSide: true}),
		compacting,
	}
}

func encrypted() []*workload {
	p := batched
	p.tls = true
	workloads := []*workload{
		producing("tls-produce", "TLS: "+aboutBatched, p, acksAll, 2, 0),
		throughput("tls-consume", "TLS: Reading a cached backlog", "bytes", steady(backlog{tls: true}.start), 2, 0),
	}
	for _, w := range workloads {
		w.tls = true
	}
	return workloads
}

func latencyCurve() (workloads []*workload) {
	for _, acks := range []int16{acksLeader, acksAll} {
		for _, thousands := range []int{1, 5, 20, 80, 320} {
			name := fmt.Sprintf("curve-%dk", thousands)
			if acks == acksAll {
				name += "-all"
			}
			w := latency(name, aboutLatency, tail{rate: thousands * 1000, acks: acks}, 0)
			w.curve, w.targets = acksText(acks), append(w.targets, shown(rate))
			workloads = append(workloads, w)
		}
	}
	return workloads
}

func scaling() []*workload {
	// Inflating gzip costs the broker much, and the load and the disk little, so
	// this one can scale even where the load shares the broker's two cores.
	p := compressed(kgo.GzipCompression())
	p.producers, p.batch.records = 32, 256
	alone := producing("1-core-gzip", "One core: gzip batches of 256 records", p, acksLeader, 0, 0)
	alone.setup = oneNode
	gzip := producing("2-cores-gzip", "Two cores: gzip batches of 256 records", p, acksLeader, 0, 0)
	gzip.scales, gzip.targets = alone.name, append(gzip.targets, bounded(speedUp, 1.8))
	small := producing("2-cores-keyed", "Two cores: "+aboutKeyed, keyed, acksLeader, 0, 0)
	small.scales, small.targets = "keyed", append(small.targets, shown(speedUp))
	return []*workload{alone, gzip, small}
}

// bounds takes away one cost at a time from the workloads that miss their targets.
func bounds() []*workload {
	unsynced := func(s setup) *setup {
		s.name, s.klammOnly, s.settings = s.name+"-unsynced", true, maps.Clone(s.settings)
		s.settings["log.sync.enable"] = "false"
		return &s
	}
	setups := map[*setup]*setup{oneNode: unsynced(*oneNode), threeNodes: unsynced(*threeNodes)}
	cachedConsumer := javaConsumer
	cachedConsumer.cached = true
	workloads := []*workload{
		throughput("round-trips", "Requests that do nothing, 32 clients", "requests", steady(roundTrips{clients: 32}.start), 0, 0),
		throughput("java-consumer-cached", "kafka-consumer-perf-test on a backlog that was read before", "records",
			warmTrials(cachedConsumer.run), 0, 0),
		{name: "disk-syncs", about: "The disk alone: writing and syncing 5000 records/s", unit: "records",
			run: spanning(bareSyncs{rate: 5000}.start), setup: setups[oneNode], targets: []target{shown(p99), shown(p50)}},
	}
	waitForSyncs := []string{"batched-all", "commits", "transactions", "latency-all", "java-producer", "java-e2e-all", "3-commits"}
	for _, w := range slices.Concat(group("", oneNode, append(oneNodeTable(), realClients()...)), group("", threeNodes, threeNodeTable())) {
		if slices.Contains(waitForSyncs, w.name) {
			bound := &workload{name: w.name + "-unsynced", about: w.about + ", with log.sync.enable=false",
				unit: w.unit, run: w.run, setup: setups[w.setup]}
			for _, t := range w.targets {
				bound.targets = append(bound.targets, shown(t.metric))
			}
			workloads = append(workloads, bound)
		}
	}
	return workloads
}

func long() []*workload {
	return []*workload{
		{name: "retention", about: "Tailing while retention deletes and a cold backlog drains", run: retention,
			targets: []target{times(p99, 2), shown(p50), shown(drainRate), bounded(memoryGrowth, 1.1)}},
		{name: "partitions-100k", about: "100,000 partitions under ulimit -n 1024", run: manyPartitions(100_000),
			setup:   &setup{name: "partitions-100k", nodes: 1, cores: 1, cold: true, openFiles: 1024, klammOnly: true},
			targets: []target{shown(fillTime), shown(resident), shown(recoveryTime), shown(idleCPU)}},
	}
}
