import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.Base64;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in one JVM. A line in is a class and its arguments, between
 * tabs. A line out is the exit status, then what the tool printed, in Base64.
 */
public class Tools {
    private static class Exited extends Error {}

    private static final ByteArrayOutputStream printed = new ByteArrayOutputStream();
    private static String reply;

    public static void main(String[] none) throws Exception {
        var replies = System.out;
        System.setOut(new PrintStream(printed, true));
        System.setErr(System.out);
        Exit.setExitProcedure((code, message) -> {
            end(code);
            throw new Exited();
        });
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null;) {
            reply = null;
            printed.reset();
            run(line.split("\t"));
            end(0);
            replies.println(reply);
        }
    }

    /** Only the first end counts: some tools catch `Exited`, print it and exit again. */
    private static void end(int status) {
        if (reply == null) {
            reply = status + " " + Base64.getEncoder().encodeToString(printed.toByteArray());
        }
    }

    private static void run(String[] words) throws ReflectiveOperationException {
        Object arguments = Arrays.copyOfRange(words, 1, words.length);
        try {
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
        } catch (InvocationTargetException failure) {
            failure.getCause().printStackTrace();
            end(1);
        }
    }
}
