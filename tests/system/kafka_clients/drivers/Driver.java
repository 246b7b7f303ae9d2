import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Answers each line of JSON on stdin with one on stdout. Bytes travel as hex. See java.py. */
public class Driver {
    static final List<Member> members = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        var json = new ObjectMapper();
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            Map<String, Object> reply;
            try {
                reply = Collections.singletonMap("result", run(json.readTree(line)));
            } catch (Exception error) {
                reply = Map.of("error", error.toString());
            }
            System.out.println(json.writeValueAsString(reply));
        }
        System.exit(0);
    }

    static Object run(JsonNode call) throws Exception {
        switch (call.get(0).asText()) {
            case "produce":
                return produce(config(call.get(1)), call.get(2).asText(), call.get(3));
            case "consumer":
                members.add(new Member(config(call.get(1)), call.get(2).asText()));
                return members.size() - 1;
            default:
                var member = members.get(call.get(1).asInt());
                return member.run(call.get(2).asText(), call.get(3), call.get(4));
        }
    }

    static Object produce(Map<String, Object> config, String topic, JsonNode records)
            throws Exception {
        var raw = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(config, raw, raw)) {
            var futures = new ArrayList<Future<RecordMetadata>>();
            for (JsonNode sent : records) {
                Long time = sent.get(3).isNull() ? null : sent.get(3).asLong();
                Integer partition = sent.get(4).isNull() ? null : sent.get(4).asInt();
                var record = new ProducerRecord<>(
                        topic, partition, time, bytes(sent.get(1)), bytes(sent.get(0)));
                sent.get(2).forEach(h -> record.headers().add(h.get(0).asText(), bytes(h.get(1))));
                futures.add(producer.send(record));
            }
            producer.flush();
            var places = new ArrayList<Object>();
            for (var future : futures) {
                places.add(List.of(future.get().partition(), future.get().offset()));
            }
            return places;
        }
    }

    static class Member implements ConsumerRebalanceListener {
        final KafkaConsumer<byte[], byte[]> consumer;
        final String topic;
        final List<Integer> revoked = new ArrayList<>();

        Member(Map<String, Object> config, String topic) {
            var raw = new ByteArrayDeserializer();
            this.consumer = new KafkaConsumer<>(config, raw, raw);
            this.topic = topic;
        }

        Object run(String method, JsonNode first, JsonNode second) {
            var one = first == null ? null : new TopicPartition(topic, first.asInt());
            switch (method) {
                case "subscribe" -> consumer.subscribe(List.of(topic), this);
                case "assign" -> {
                    var wanted = new ArrayList<TopicPartition>();
                    first.forEach(each -> wanted.add(new TopicPartition(topic, each.asInt())));
                    consumer.assign(wanted);
                }
                case "assignment" -> {
                    return consumer.assignment().stream().map(p -> p.partition()).sorted().toList();
                }
                case "revoked" -> {
                    return revoked;
                }
                case "poll" -> {
                    return poll();
                }
                case "seek" -> consumer.seek(one, second.asLong());
                case "offset_for_time" -> {
                    var found = consumer.offsetsForTimes(Map.of(one, second.asLong())).get(one);
                    return found == null ? null : found.offset();
                }
                case "commit" ->
                    consumer.commitSync(Map.of(one, new OffsetAndMetadata(second.asLong())));
                case "committed" -> {
                    var found = consumer.committed(Set.of(one)).get(one);
                    return found == null ? null : found.offset();
                }
                case "pause" -> consumer.pause(Set.of(one));
                case "resume" -> consumer.resume(Set.of(one));
                case "close" -> consumer.close();
                default -> throw new IllegalArgumentException(method);
            }
            return null;
        }

        Object poll() {
            var received = new ArrayList<Object>();
            for (var r : consumer.poll(Duration.ofMillis(20))) {
                var headers = new ArrayList<Object>();
                r.headers().forEach(h -> headers.add(Arrays.asList(h.key(), hex(h.value()))));
                received.add(Arrays.asList(
                        hex(r.value()), hex(r.key()), headers,
                        r.timestamp(), r.partition(), r.offset()));
            }
            return received;
        }

        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            partitions.forEach(each -> revoked.add(each.partition()));
        }

        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
    }

    public static class ByLength implements Partitioner {
        public int partition(
                String topic, Object k, byte[] key, Object v, byte[] value, Cluster cluster) {
            return value.length % cluster.partitionCountForTopic(topic);
        }

        public void configure(Map<String, ?> config) {}

        public void close() {}
    }

    static Map<String, Object> config(JsonNode settings) {
        var config = new HashMap<String, Object>();
        settings.properties().forEach(each -> config.put(each.getKey(), each.getValue().asText()));
        return config;
    }

    static byte[] bytes(JsonNode hex) {
        return hex.isNull() ? null : HexFormat.of().parseHex(hex.asText());
    }

    static String hex(byte[] bytes) {
        return bytes == null ? null : HexFormat.of().formatHex(bytes);
    }
}
