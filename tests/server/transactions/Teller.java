import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** As teller.py, on version 2 of the transaction protocol, and with a few orders at a time. */
public class Teller {
    public static void main(String[] arguments) {
        try {
            serve(arguments[0], arguments[1], arguments[2]);
        } catch (RuntimeException error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static void serve(String bootstrap, String name, String protocol) {
        var text = new StringSerializer();
        var producer = new KafkaProducer<>(Map.<String, Object>of(
            "bootstrap.servers", bootstrap,
            "transactional.id", name,
            "transaction.timeout.ms", 10_000), text, text);
        producer.initTransactions();
        var config = new HashMap<>(Map.<String, Object>of(
            "bootstrap.servers", bootstrap,
            "group.id", "tellers",
            "group.protocol", protocol,
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "isolation.level", "read_committed",
            "max.poll.records", 5));
        if (protocol.equals("classic")) {
            config.putAll(Map.of("session.timeout.ms", 3000, "heartbeat.interval.ms", 300));
        }
        var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of("orders"));
        while (true) {
            var orders = consumer.poll(Duration.ofSeconds(1));
            if (orders.isEmpty()) continue;
            if (Math.random() < 0.2) post(producer, consumer, orders, true);
            post(producer, consumer, orders, false);
        }
    }

    static void post(
        Producer<String, String> producer,
        Consumer<String, String> consumer,
        ConsumerRecords<String, String> orders,
        boolean doomed
    ) {
        producer.beginTransaction();
        var fate = doomed ? " doomed java" : " meant java";
        for (var order : orders) {
            var words = order.value().split(" ");
            producer.send(new ProducerRecord<>("ledger", words[1], words[0] + " -" + words[3] + fate));
            producer.send(new ProducerRecord<>("ledger", words[2], words[0] + " " + words[3] + fate));
        }
        producer.sendOffsetsToTransaction(orders.nextOffsets(), consumer.groupMetadata());
        if (doomed) {
            producer.flush();
            producer.abortTransaction();
        } else {
            producer.commitTransaction();
        }
    }
}
