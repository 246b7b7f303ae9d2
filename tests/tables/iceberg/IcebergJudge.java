import com.fasterxml.jackson.annotation.JsonAutoDetect;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.databind.*;
import com.sun.net.httpserver.*;
import java.io.*;
import java.net.*;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.*;
import org.apache.iceberg.data.*;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetReaders;
import org.apache.iceberg.data.parquet.GenericParquetWriter;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.exceptions.*;
import org.apache.iceberg.expressions.*;
import org.apache.iceberg.io.*;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.parquet.*;
import org.apache.iceberg.rest.*;
import org.apache.iceberg.rest.requests.*;
import org.apache.iceberg.rest.responses.*;

/** Iceberg's own library as a reader, a second writer and a REST catalog. One JSON line a call. */
public class IcebergJudge {
    static final ObjectMapper JSON = new ObjectMapper();

    public static class LocalFiles implements FileIO {
        static File file(String location) { return new File(location.replaceFirst("^file:", "")); }
        /** Iceberg's local files forget their scheme, and the catalog compares locations as text. */
        static <T> T named(Class<T> kind, T file, String location) {
            return kind.cast(java.lang.reflect.Proxy.newProxyInstance(
                kind.getClassLoader(), new Class<?>[] {kind},
                (self, method, given) -> method.getName().equals("location") ? location : method.invoke(file, given)));
        }
        public InputFile newInputFile(String location) {
            return named(InputFile.class, Files.localInput(file(location)), location);
        }
        public OutputFile newOutputFile(String location) {
            return named(OutputFile.class, Files.localOutput(file(location)), location);
        }
        public void deleteFile(String location) { file(location).delete(); }
        public Map<String, String> properties() { return Map.of(); }
    }

    public static void main(String[] arguments) throws Exception {
        Thread.currentThread().setContextClassLoader(IcebergJudge.class.getClassLoader());
        JSON.setVisibility(PropertyAccessor.FIELD, JsonAutoDetect.Visibility.ANY);
        JSON.configure(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES, false);
        JSON.setPropertyNamingStrategy(PropertyNamingStrategies.KEBAB_CASE);
        RESTSerializers.registerAll(JSON);
        var input = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
        for (String line; (line = input.readLine()) != null; ) {
            Object answer;
            try {
                answer = Map.of("result", call(JSON.readTree(line)));
            } catch (Throwable error) {
                var trace = new StringWriter();
                error.printStackTrace(new PrintWriter(trace));
                answer = Map.of("error", trace.toString());
            }
            System.out.write(JSON.writeValueAsBytes(answer));
            System.out.println();
        }
        System.exit(0);
    }

    static Object call(JsonNode call) throws Exception {
        var catalog = new JdbcCatalog();
        catalog.initialize("default", Map.of(
            "uri", "jdbc:sqlite:" + call.get("catalog").asText(),
            "warehouse", call.get("warehouse").asText(),
            "jdbc.schema-version", "V1",
            "io-impl", LocalFiles.class.getName()));
        if (call.get("verb").asText().equals("serve")) return serve(catalog);
        try (catalog) {
            Table table = catalog.loadTable(TableIdentifier.of("shop", "orders"));
            if (call.has("metadata")) {
                table = new BaseTable(new StaticTableOperations(call.get("metadata").asText(), table.io()), "old");
            }
            Expression filter = call.has("filter")
                ? ExpressionParser.fromJson(call.get("filter").toString(), table.schema())
                : Expressions.alwaysTrue();
            switch (call.get("verb").asText()) {
                case "rows": return rows(table, filter);
                case "files": return files(table, filter).size();
                case "check": check(table); break;
                case "delete_positions": deletePositions(table, filter); break;
                case "delete_equal": deleteEqual(table, call.get("id").asLong()); break;
                case "rewrite_manifests": table.rewriteManifests().clusterBy(file -> 0).commit(); break;
                case "expire": table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).commit(); break;
                default: throw new IllegalArgumentException(call.toString());
            }
            return true;
        }
    }

    static List<FileScanTask> files(Table table, Expression filter) {
        var tasks = new ArrayList<FileScanTask>();
        table.newScan().filter(filter).includeColumnStats().planFiles().forEach(tasks::add);
        return tasks;
    }

    static List<Object> rows(Table table, Expression filter) {
        var rows = new ArrayList<Object>();
        IcebergGenerics.read(table).where(filter).build().forEach(row -> rows.add(plain(row)));
        return rows;
    }

    static Object plain(Object value) {
        var parts = new ArrayList<Object>();
        if (value instanceof Record row) {
            for (int n = 0; n < row.size(); n++) parts.add(plain(row.get(n)));
        } else if (value instanceof List<?> list) {
            list.forEach(each -> parts.add(plain(each)));
        } else if (value instanceof Map<?, ?> map) {
            map.forEach((key, each) -> parts.add(Arrays.asList(plain(key), plain(each))));
        } else if (value instanceof ByteBuffer buffer) {
            return plain(org.apache.iceberg.util.ByteBuffers.toByteArray(buffer));
        } else if (value instanceof byte[] bytes) {
            return HexFormat.of().formatHex(bytes);
        } else {
            return value == null || value instanceof Long || value instanceof Integer ? value : value.toString();
        }
        return parts;
    }

    /** Each row is in the partition that Java gives it, and each bound is the one Java would write. */
    static void check(Table table) throws IOException {
        Schema schema = table.schema();
        for (FileScanTask task : files(table, Expressions.alwaysTrue())) {
            DataFile file = task.file();
            InputFile input = table.io().newInputFile(file.location());
            var key = new PartitionKey(task.spec(), schema);
            try (CloseableIterable<Record> rows = Parquet.read(input).project(schema)
                    .createReaderFunc(type -> GenericParquetReaders.buildReader(schema, type)).build()) {
                for (Record row : rows) {
                    key.partition(new InternalRecordWrapper(schema.asStruct()).wrap(row));
                    same(key.toPath(), task.spec().partitionToPath(file.partition()));
                }
            }
            Metrics own = ParquetUtil.fileMetrics(input, MetricsConfig.forTable(table));
            same(own.recordCount(), file.recordCount());
            same(input.getLength(), file.fileSizeInBytes());
            file.lowerBounds().forEach((id, bound) -> same(plain(own.lowerBounds().get(id)), plain(bound)));
            file.upperBounds().forEach((id, bound) -> same(plain(own.upperBounds().get(id)), plain(bound)));
            file.nullValueCounts().forEach((id, count) -> same(own.nullValueCounts().get(id), count));
        }
    }

    static void same(Object javas, Object ours) {
        if (!Objects.equals(javas, ours)) throw new AssertionError("Java has " + javas + ", not " + ours);
    }

    static Parquet.DeleteWriteBuilder deleteFile(Table table) {
        String location = table.locationProvider().newDataLocation(UUID.randomUUID() + ".parquet");
        return Parquet.writeDeletes(table.io().newOutputFile(location)).withSpec(table.spec());
    }

    /** The first row of each file that may match. */
    static void deletePositions(Table table, Expression filter) throws IOException {
        RowDelta change = table.newRowDelta();
        for (FileScanTask task : files(table, filter)) {
            var writer = deleteFile(table).withPartition(task.file().partition()).buildPositionWriter();
            try (writer) {
                writer.write(PositionDelete.create().set(task.file().location(), 0));
            }
            change.addDeletes(writer.toDeleteFile());
        }
        change.commit();
    }

    static void deleteEqual(Table table, long id) throws IOException {
        Schema key = table.schema().select("id");
        var writer = deleteFile(table).rowSchema(key).equalityFieldIds(key.findField("id").fieldId())
            .createWriterFunc(GenericParquetWriter::create).buildEqualityWriter();
        try (writer) {
            writer.write(GenericRecord.create(key).copy("id", id));
        }
        table.newRowDelta().addDeletes(writer.toDeleteFile()).commit();
    }

    /** The routes that a writer needs, on the handlers that Java's REST catalogs share. */
    static int serve(JdbcCatalog catalog) throws IOException {
        var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.createContext("/v1", exchange -> {
            int status = 200;
            Object answer;
            try {
                answer = handle(catalog, exchange);
            } catch (Exception error) {
                status = error instanceof NoSuchTableException ? 404
                    : error instanceof CommitFailedException || error instanceof AlreadyExistsException ? 409 : 400;
                answer = ErrorResponse.builder().responseCode(status)
                    .withType(error.getClass().getSimpleName()).withMessage(error.toString()).build();
            }
            byte[] body = JSON.writeValueAsBytes(answer);
            exchange.sendResponseHeaders(status, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
        return server.getAddress().getPort();
    }

    static Object handle(JdbcCatalog catalog, HttpExchange exchange) throws IOException {
        String[] path = exchange.getRequestURI().getPath().split("/");
        InputStream body = exchange.getRequestBody();
        if (path[2].equals("config")) return ConfigResponse.builder().build();
        if (path.length == 3) {
            return CatalogHandlers.createNamespace(catalog, JSON.readValue(body, CreateNamespaceRequest.class));
        }
        if (path.length == 5) {
            return CatalogHandlers.createTable(
                catalog, Namespace.of(path[3]), JSON.readValue(body, CreateTableRequest.class));
        }
        var name = TableIdentifier.of(path[3], path[5]);
        return exchange.getRequestMethod().equals("GET")
            ? CatalogHandlers.loadTable(catalog, name, RESTCatalogProperties.SnapshotMode.ALL)
            : CatalogHandlers.updateTable(catalog, name, JSON.readValue(body, UpdateTableRequest.class));
    }
}
