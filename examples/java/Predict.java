import static java.nio.charset.StandardCharsets.UTF_8;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtSession;
import java.io.IOException;
import java.math.BigInteger;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URLEncoder;
import java.security.MessageDigest;
import java.text.Normalizer;
import java.util.HashMap;
import java.util.Map;
import org.json.JSONArray;
import org.json.JSONObject;

/**
 * Fetches a live model, verifies it, and runs it on one row of numbers and categories.
 *
 * <pre>MAPFIT_TOKEN=... java -cp JARS Predict.java URL MODEL COLUMN=VALUE...</pre>
 */
public class Predict {
  public static void main(String[] arguments) throws Exception {
    String model = arguments[0] + "/model/get-model?name=" + URLEncoder.encode(arguments[1], UTF_8);
    HttpURLConnection first = get(model + "&file=manifest.json");
    JSONObject manifest = new JSONObject(new String(first.getInputStream().readAllBytes(), UTF_8));

    // Another version may go live meanwhile, so ask for the manifest's own.
    String pinned = model + "&version=" + first.getHeaderField("Model-Version");
    byte[] graph = get(pinned).getInputStream().readAllBytes();
    byte[] digest = MessageDigest.getInstance("SHA-256").digest(graph);
    String listed = manifest.getJSONObject("files").getJSONObject("model.onnx").getString("sha256");
    if (!new BigInteger(1, digest).equals(new BigInteger(listed, 16))) {
      throw new IOException("the download does not match its checksum");
    }

    JSONObject row = new JSONObject();
    for (int i = 2; i < arguments.length; i++) {
      String[] cell = arguments[i].split("=", 2);
      row.put(cell[0], Normalizer.normalize(cell[1].trim(), Normalizer.Form.NFC));
    }
    OrtEnvironment runtime = OrtEnvironment.getEnvironment();
    Map<String, OnnxTensor> inputs = inputs(runtime, manifest.getJSONObject("onnx"), row);
    try (OrtSession session = runtime.createSession(graph);
        OrtSession.Result outputs = session.run(inputs)) {
      JSONObject printed = new JSONObject();
      for (var output : outputs) {
        printed.put(output.getKey(), new JSONArray(output.getValue().getValue()));
      }
      System.out.println(printed);
    } finally {
      inputs.values().forEach(OnnxTensor::close);
    }
  }

  static HttpURLConnection get(String address) throws IOException {
    var connection = (HttpURLConnection) URI.create(address).toURL().openConnection();
    connection.setRequestProperty("Authorization", "Bearer " + System.getenv("MAPFIT_TOKEN"));
    return connection;
  }

  /** As docs/models.md lays them out. An empty value is a missing one. */
  static Map<String, OnnxTensor> inputs(OrtEnvironment runtime, JSONObject onnx, JSONObject row)
      throws Exception {
    JSONArray names = onnx.getJSONArray("numbers");
    double[] offsets = new double[names.length()];
    JSONArray pairs = onnx.getJSONArray("subtract");
    for (int i = 0; i < pairs.length(); i++) {
      offsets[pairs.getJSONArray(i).getInt(0)] = pairs.getJSONArray(i).getDouble(1);
    }
    float[][] numbers = new float[1][names.length()];
    float[][] remainders = new float[1][names.length()];
    for (int i = 0; i < names.length(); i++) {
      String text = row.getString(names.getString(i));
      double exact = text.isEmpty() ? Double.NaN : Double.parseDouble(text) - offsets[i];
      numbers[0][i] = (float) exact;
      remainders[0][i] = (float) (exact - numbers[0][i]);
    }
    JSONArray kinds = onnx.getJSONArray("categories");
    String[][] categories = new String[1][kinds.length()];
    for (int i = 0; i < kinds.length(); i++) {
      categories[0][i] = row.getString(kinds.getString(i));
    }

    Map<String, OnnxTensor> inputs = new HashMap<>();
    if (names.length() > 0) inputs.put("numbers", OnnxTensor.createTensor(runtime, numbers));
    if (onnx.optBoolean("remainders")) {
      inputs.put("remainders", OnnxTensor.createTensor(runtime, remainders));
    }
    if (kinds.length() > 0) inputs.put("categories", OnnxTensor.createTensor(runtime, categories));
    return inputs;
  }
}
