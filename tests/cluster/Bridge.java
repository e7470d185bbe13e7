import java.io.*;
import java.nio.file.Files;
import java.util.*;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.*;
import org.apache.hadoop.util.*;

/** Takes the streaming jar's arguments. Splits, line reading, sorting and output are Hadoop's. */
public class Bridge extends Configured implements Tool {
  public static void main(String[] args) throws Exception {
    System.exit(ToolRunner.run(new Bridge(), args));
  }

  public int run(String[] args) throws Exception {
    JobConf job = new JobConf(getConf());
    for (String file : job.getTrimmedStrings("tmpfiles")) {
      String[] sourceAndName = file.split("#");
      Path source = new Path(sourceAndName[0]);
      File copy = new File(sourceAndName.length > 1 ? sourceAndName[1] : source.getName());
      Files.copy(source.getFileSystem(job).open(source), copy.toPath());
    }
    job.unset("tmpfiles");
    for (int i = 0; i < args.length; i += 2) {
      String value = args[i + 1];
      switch (args[i]) {
        case "-input" -> FileInputFormat.addInputPath(job, new Path(value));
        case "-output" -> FileOutputFormat.setOutputPath(job, new Path(value));
        case "-cmdenv" -> job.set("bridge.env", job.get("bridge.env", "") + " " + value);
        case "-mapper", "-combiner", "-reducer" -> job.set("bridge" + args[i], value);
        default -> throw new IllegalArgumentException("unknown option " + args[i]);
      }
    }
    job.setMapperClass(Piped.class);
    job.setReducerClass(Piped.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(Text.class);
    JobClient.runJob(job);
    return 0;
  }

  /** Collects a task's records, then runs its command on them. */
  public static class Piped
      implements Mapper<LongWritable, Text, Text, Text>, Reducer<Text, Text, Text, Text> {
    private final ByteArrayOutputStream input = new ByteArrayOutputStream();
    private OutputCollector<Text, Text> output;
    private JobConf job;

    public void configure(JobConf job) {
      this.job = job;
    }

    public void map(LongWritable at, Text line, OutputCollector<Text, Text> out, Reporter unused) {
      output = out;
      feed(line, '\n');
    }

    public void reduce(Text key, Iterator<Text> values, OutputCollector<Text, Text> out, Reporter unused) {
      output = out;
      while (values.hasNext()) {
        feed(key, '\t');
        feed(values.next(), '\n');
      }
    }

    private void feed(Text text, char end) {
      input.write(text.getBytes(), 0, text.getLength());
      input.write(end);
    }

    public void close() throws IOException {
      if (output == null) return;
      boolean isMap = job.getBoolean("mapreduce.task.ismap", true);
      File records = File.createTempFile("records", "", new File("."));
      Files.write(records.toPath(), input.toByteArray());
      String command = job.get(isMap ? "bridge-mapper" : "bridge-reducer");
      ProcessBuilder task = new ProcessBuilder("env", "-S", job.get("bridge.env", "") + " " + command);
      for (Map.Entry<String, String> setting : job) {
        task.environment().put(setting.getKey().replaceAll("\\W", "_"), setting.getValue());
      }
      Process process = task.redirectInput(records).redirectError(ProcessBuilder.Redirect.INHERIT).start();
      String separator = job.get("stream." + (isMap ? "map" : "reduce") + ".output.field.separator", "\t");
      for (String line : process.inputReader(java.nio.charset.StandardCharsets.UTF_8).lines().toList()) {
        String[] pair = line.split(separator, 2);
        output.collect(new Text(pair[0]), new Text(pair.length > 1 ? pair[1] : ""));
      }
      int status = process.onExit().join().exitValue();
      if (status != 0) throw new IOException("subprocess failed with code " + status);
    }
  }
}
