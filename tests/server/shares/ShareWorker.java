import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * BOOTSTRAP NAME COUNT: gives each record the verdict that its value names, and prints it, until
 * COUNT records are settled. A record is released or renewed only the first time.
 */
public class ShareWorker {
    public static void main(String[] arguments) {
        Map<String, Object> config = Map.of(
            "bootstrap.servers", arguments[0],
            "group.id", arguments[1],
            "share.acknowledgement.mode", "explicit");
        var text = new StringDeserializer();
        var seen = new java.util.HashSet<String>();
        try (var consumer = new KafkaShareConsumer<>(config, text, text)) {
            consumer.subscribe(List.of(arguments[1]));
            for (int left = Integer.parseInt(arguments[2]); left > 0;) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var verdict = seen.add(record.value())
                        ? AcknowledgeType.valueOf(record.value())
                        : AcknowledgeType.ACCEPT;
                    consumer.acknowledge(record, verdict);
                    System.out.println(record.value() + " " + record.deliveryCount().orElseThrow());
                    if (verdict == AcknowledgeType.ACCEPT || verdict == AcknowledgeType.REJECT) {
                        left--;
                    }
                }
                for (var failure : consumer.commitSync().values()) {
                    if (failure.isPresent()) {
                        throw failure.get();
                    }
                }
            }
        }
    }
}
