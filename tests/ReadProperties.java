import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Properties;

/** Prints each property of a file as its key and value, both in UTF-16 and in hex. */
public class ReadProperties {
    public static void main(String[] arguments) throws Exception {
        Properties properties = new Properties();
        try (Reader reader = Files.newBufferedReader(Path.of(arguments[0]))) {
            properties.load(reader);
        }
        for (String key : properties.stringPropertyNames()) {
            System.out.println(hex(key) + "=" + hex(properties.getProperty(key)));
        }
    }

    static String hex(String text) throws Exception {
        return HexFormat.of().formatHex(text.getBytes("UTF-16BE"));
    }
}
