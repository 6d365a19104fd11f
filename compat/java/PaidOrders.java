import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * A Streams application that joins orders ("time,customer") with their payments ("time,amount"), then
 * repartitions by customer and sums each minute.
 */
public final class PaidOrders {
    private static final Duration MINUTE = Duration.ofMinutes(1);
    // No record may count as late, whatever order the restarts bring them in.
    private static final Duration GRACE = Duration.ofDays(1);

    private PaidOrders() {}

    public static void main(String[] arguments) throws Exception {
        var builder = new StreamsBuilder();
        var timed = Consumed.with(Serdes.String(), Serdes.String())
                .withTimestampExtractor((record, unused) -> Long.parseLong(field((String) record.value(), 0)));

        KStream<String, String> paid = builder.stream("orders", timed)
                .join(
                        builder.stream("payments", timed),
                        (order, payment) -> field(order, 1) + "," + field(payment, 1),
                        JoinWindows.ofTimeDifferenceAndGrace(MINUTE, GRACE))
                // Slow enough that a kill finds a transaction in progress.
                .peek((order, value) -> LockSupport.parkNanos(5_000_000));
        paid.to("paid");
        paid.groupBy((order, value) -> field(value, 0))
                .windowedBy(TimeWindows.ofSizeAndGrace(MINUTE, GRACE))
                .aggregate(
                        () -> 0L,
                        (customer, value, sum) -> sum + Long.parseLong(field(value, 1)),
                        Materialized.with(Serdes.String(), Serdes.Long()))
                .toStream()
                .map((window, sum) -> KeyValue.pair(window.key() + "@" + window.window().start(), sum.toString()))
                .to("totals");

        var settings = new Properties();
        try (Reader reader = Files.newBufferedReader(Path.of(arguments[0]))) {
            settings.load(reader);
        }
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }

    private static String field(String value, int index) {
        return value.split(",")[index];
    }
}
