import java.util.List;
import java.util.Map;
import java.util.stream.LongStream;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A Connect source that writes 0, 1, 2, ... and goes on from its stored offset after a restart. */
public final class CountingConnector extends SourceConnector {
    private static final String VERSION = "1";
    private Map<String, String> settings;

    @Override
    public void start(Map<String, String> settings) {
        this.settings = settings;
    }

    @Override
    public void stop() {}

    @Override
    public Class<? extends Task> taskClass() {
        return Counter.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int maxTasks) {
        return List.of(settings);
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef().define("topic", ConfigDef.Type.STRING, ConfigDef.Importance.HIGH, "Where to write");
    }

    @Override
    public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) {
        return ExactlyOnceSupport.SUPPORTED;
    }

    @Override
    public String version() {
        return VERSION;
    }

    /** The connector's one task. */
    public static final class Counter extends SourceTask {
        private static final Map<String, String> SOURCE = Map.of("source", "counter");
        private String topic;
        private long next;

        @Override
        public void start(Map<String, String> settings) {
            topic = settings.get("topic");
            var offset = context.offsetStorageReader().offset(SOURCE);
            next = offset == null ? 0 : (Long) offset.get("next");
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(50);
            long first = next;
            next += 10;
            return LongStream.range(first, next)
                    .mapToObj(n -> new SourceRecord(SOURCE, Map.of("next", n + 1), topic, Schema.INT64_SCHEMA, n))
                    .toList();
        }

        @Override
        public void stop() {}

        @Override
        public String version() {
            return VERSION;
        }
    }
}
