// Multiplies random activations by one tensor of a model on the fastest device, and checks it.
//
//     multiply MODEL TENSOR

#include <stdio.h>
#include <stdlib.h>

#include <subtile/subtile.h>

static void check(subtile_status status) {
  if (status == SUBTILE_OK) return;
  fprintf(stderr, "%s\n", subtile_last_error());
  exit(EXIT_FAILURE);
}

static double magnitude(double value) { return value < 0 ? -value : value; }

// The values of a tensor of any format and on any device, in memory that the caller frees.
static float* floats_of(const subtile_tensor* tensor) {
  float* values = malloc(subtile_tensor_size(tensor) * sizeof(float));
  subtile_tensor* view;
  check(subtile_view(values, subtile_tensor_rank(tensor), subtile_tensor_shape(tensor), "f32",
                     "cpu", NULL, NULL, &view));
  check(subtile_copy(view, tensor, NULL));
  subtile_tensor_release(view);
  return values;
}

// The largest error of y's first row against a plain loop, as a share of the sum of |x · w|.
static double error_of(const subtile_tensor* x, const subtile_tensor* weights,
                       const subtile_tensor* y) {
  const int64_t n = subtile_tensor_shape(weights)[0];
  const int64_t k = subtile_tensor_shape(weights)[1];
  float* inputs = floats_of(x);
  float* values = floats_of(weights);
  float* outputs = floats_of(y);
  double worst = 0;
  for (int64_t row = 0; row < n; ++row) {
    double sum = 0;
    double size = 1e-30;
    for (int64_t column = 0; column < k; ++column) {
      const double product = (double)inputs[column] * values[row * k + column];
      sum += product;
      size += magnitude(product);
    }
    const double error = magnitude(outputs[row] - sum) / size;
    if (error > worst || error != error) worst = error;
  }
  free(inputs);
  free(values);
  free(outputs);
  return worst;
}

int main(int count, char** arguments) {
  if (count != 3) {
    fprintf(stderr, "usage: multiply MODEL TENSOR\n");
    return EXIT_FAILURE;
  }
  const char* device;
  subtile_model* model;
  subtile_tensor* tensor;
  subtile_weights* weights;
  check(subtile_device_at(0, &device));
  check(subtile_load(arguments[1], NULL, &model));
  check(subtile_model_tensor(model, arguments[2], &tensor));
  subtile_model_release(model);  // The tensor keeps its file mapped.
  check(subtile_prepare(tensor, device, &weights));

  const int64_t shape[] = {16, subtile_weights_shape(weights)[1]};
  subtile_tensor* on_host;
  subtile_tensor* x;
  subtile_tensor* y;
  const char* kernel;
  check(subtile_random(2, shape, "f16", 0, &on_host));
  check(subtile_to(on_host, device, NULL, &x));
  check(subtile_matmul_new(x, weights, NULL, &y));
  check(subtile_explain(x, weights, NULL, &kernel));

  const double error = error_of(x, tensor, y);
  printf("%s on %s: error %.1e\n", kernel, device, error);
  subtile_tensor_release(y);
  subtile_tensor_release(x);
  subtile_tensor_release(on_host);
  subtile_weights_release(weights);
  subtile_tensor_release(tensor);
  return error <= 2e-3 ? EXIT_SUCCESS : EXIT_FAILURE;
}
