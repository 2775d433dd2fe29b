import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Scanner;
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
    if (scripts.length == 0) {
      runOnRequest();
    }
    System.exit(0);
  }

  /** Answers each path on standard input with the CPU seconds that its script took. */
  private static void runOnRequest() throws Exception {
    Scanner paths = new Scanner(System.in);
    while (paths.hasNextLine()) {
      String script = Files.readString(Path.of(paths.nextLine()));
      Duration before = cpuTime();
      run(script);
      System.out.println(cpuTime().minus(before).toMillis() / 1e3);
    }
  }

  private static Duration cpuTime() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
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
