import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.exceptions.CommitFailedException;
import org.apache.iceberg.hadoop.HadoopTables;

/**
 * Appends copies of a one-row Parquet file to a table in a folder, until stdin has a byte. It prints
 * a line for each commit that Iceberg reports.
 */
class JavaWriter {
    public static void main(String[] args) throws Exception {
        var table = new HadoopTables(new Configuration()).load(args[0]);
        for (int number = 0; System.in.available() == 0; number++) {
            var copy = Files.copy(Path.of(args[1]), Path.of(args[0], "data", "java-" + number + ".parquet"));
            var file = DataFiles.builder(table.spec())
                .withPath(copy.toString())
                .withFileSizeInBytes(Files.size(copy))
                .withRecordCount(1)
                .build();
            try {
                table.newAppend().appendFile(file).commit();
                System.out.println(number);
            } catch (CommitFailedException lost) {
                Files.delete(copy);
            }
            Thread.sleep(ThreadLocalRandom.current().nextInt(10));
        }
    }
}
