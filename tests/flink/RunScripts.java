import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.configuration.Configuration;

/** Runs each script to its end on a local Flink, as the SQL client would. */
public class RunScripts {
  public static void main(String[] scripts) throws Exception {
    for (String script : scripts) {
      System.err.println("flink: " + script);
      run(Files.readString(Path.of(script)));
    }
    System.exit(0);
  }

  private static void run(String script) throws Exception {
    Configuration settings = new Configuration();
    settings.setString("parallelism.default", "2");
    settings.setString("restart-strategy.type", "none");
    settings.setString("rest.bind-address", "127.0.0.1");
    TableEnvironment tables = null;
    // An export has an empty line after each statement, and its settings first.
    for (String statement : script.strip().split("(?<=;)\n\n")) {
      if (statement.startsWith("SET ")) {
        String[] parts = statement.split("'");
        settings.setString(parts[1], parts[3]);
        continue;
      }
      if (tables == null) {
        tables = TableEnvironment.create(EnvironmentSettings.newInstance().withConfiguration(settings).build());
      }
      tables.executeSql(statement).await();
    }
  }
}
