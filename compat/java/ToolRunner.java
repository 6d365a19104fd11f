import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs Kafka's tools one after another: a JSON line in for each command, and one out for its result. */
public final class ToolRunner {
    private ToolRunner() {}

    public static void main(String[] unused) throws Exception {
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        PrintStream replies = System.out;
        for (String line; (line = requests.readLine()) != null; ) {
            var request = json.readTree(line);
            var arguments = json.treeToValue(request.get("arguments"), String[].class);
            var result = run(request.get("class").asText(), arguments, request.get("input").asText());
            replies.println(json.writeValueAsString(result));
        }
    }

    private static Map<String, Object> run(String tool, String[] arguments, String input) throws Exception {
        var output = new ByteArrayOutputStream();
        var errors = new ByteArrayOutputStream();
        System.setIn(new ByteArrayInputStream(input.getBytes(UTF_8)));
        System.setOut(new PrintStream(output, true, UTF_8));
        System.setErr(new PrintStream(errors, true, UTF_8));

        // As in a JVM of its own, the first exit decides the status and never returns.
        var status = new CompletableFuture<Integer>();
        Exit.setExitProcedure((code, message) -> {
            status.complete(code);
            new CompletableFuture<Void>().join();
        });
        List<Runnable> hooks = new ArrayList<>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));

        var main = Class.forName(tool).getMethod("main", String[].class);
        new Thread(() -> {
            try {
                main.invoke(null, (Object) arguments);
                status.complete(0);
            } catch (InvocationTargetException | IllegalAccessException e) {
                e.printStackTrace();
                status.complete(1);
            }
        }).start();
        int code = status.join();
        hooks.forEach(Runnable::run);
        return Map.of("status", code, "output", output.toString(UTF_8), "errors", errors.toString(UTF_8));
    }
}
