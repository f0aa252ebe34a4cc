import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.*;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/**
 * Takes the place of Hadoop Streaming's jar in the one-machine cluster, with the options that mrjob
 * passes. Everything around it is Hadoop's own: HDFS, splits, combiners and the shuffle.
 */
public class Pipes extends Configured implements Tool {
  /** Runs the command of a stage on some lines, and emits its output as key, tab, value. */
  static void pipe(String stage, List<String> lines, TaskInputOutputContext<?, ?, Text, Text> context)
      throws IOException, InterruptedException {
    File input = File.createTempFile("pipes", null);
    Files.write(input.toPath(), lines);
    ProcessBuilder command =
        new ProcessBuilder("sh", "-c", context.getConfiguration().get("pipes." + stage))
            .directory(new File(context.getConfiguration().get("pipes.folder")))
            .redirectInput(input)
            .redirectError(ProcessBuilder.Redirect.INHERIT);
    command.environment().putAll(context.getConfiguration().getPropsWithPrefix("pipes.env."));
    // As in Streaming, each task has a temporary folder of its own.
    command.environment().put(
        "TMPDIR", Files.createTempDirectory(command.directory().toPath(), "task").toString());
    Process process = command.start();
    try (BufferedReader output = process.inputReader(StandardCharsets.UTF_8)) {
      for (String line; (line = output.readLine()) != null; ) {
        String[] parts = line.split("\t", 2);
        context.write(new Text(parts[0]), new Text(parts.length > 1 ? parts[1] : ""));
      }
    }
    int status = process.waitFor();
    input.delete();
    if (status != 0) throw new IOException("the " + stage + " failed with code " + status);
  }

  public static class Map extends Mapper<Object, Text, Text, Text> {
    @Override
    public void run(Context context) throws IOException, InterruptedException {
      List<String> lines = new ArrayList<>();
      while (context.nextKeyValue()) lines.add(context.getCurrentValue().toString());
      pipe("mapper", lines, context);
    }
  }

  public static class Reduce extends Reducer<Text, Text, Text, Text> {
    @Override
    public void run(Context context) throws IOException, InterruptedException {
      List<String> lines = new ArrayList<>();
      while (context.nextKey()) {
        for (Text value : context.getValues()) lines.add(context.getCurrentKey() + "\t" + value);
      }
      pipe(this instanceof Combine ? "combiner" : "reducer", lines, context);
    }
  }

  public static class Combine extends Reduce {}

  @Override
  public int run(String[] words) throws Exception {
    // LocalJobRunner cannot ship -files from HDFS, so they are copied to the commands' folder here.
    File folder = new File(getConf().get("hadoop.tmp.dir"), UUID.randomUUID().toString());
    for (String shipped : getConf().getStrings("tmpfiles")) {
      String[] parts = shipped.split("#");
      Path source = new Path(parts[0]);
      source.getFileSystem(getConf()).copyToLocalFile(source, new Path(folder + "/" + parts[1]));
    }
    getConf().unset("tmpfiles");
    getConf().set("pipes.folder", folder.toString());

    Job job = Job.getInstance(getConf(), "pipes");
    for (int at = 0; at < words.length; at += 2) {
      String value = words[at + 1];
      switch (words[at]) {
        case "-input" -> FileInputFormat.addInputPath(job, new Path(value));
        case "-output" -> FileOutputFormat.setOutputPath(job, new Path(value));
        case "-mapper", "-combiner", "-reducer" ->
            job.getConfiguration().set("pipes." + words[at].substring(1), value);
        case "-cmdenv" -> {
          String[] parts = value.split("=", 2);
          job.getConfiguration().set("pipes.env." + parts[0], parts[1]);
        }
        default -> throw new IllegalArgumentException("unsupported option " + words[at]);
      }
    }
    job.setJarByClass(Pipes.class);
    job.setMapperClass(Map.class);
    job.setCombinerClass(Combine.class);
    job.setReducerClass(Reduce.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(Text.class);
    return job.waitForCompletion(true) ? 0 : 1;
  }

  public static void main(String[] words) throws Exception {
    System.exit(ToolRunner.run(new Pipes(), words));
  }
}
