// Multiplies random activations by one tensor of a model on the fastest device, and checks it.
//
//     multiply MODEL TENSOR

#include <cstdio>
#include <exception>

#include <subtile/subtile.hpp>

int main(int count, char** arguments) try {
  if (count != 3) throw subtile::Error("usage: multiply MODEL TENSOR");
  const subtile::Device device = subtile::devices().front();
  const subtile::Tensor tensor = subtile::load(arguments[1])[arguments[2]];
  const subtile::Weights weights = subtile::prepare(tensor, device);
  const subtile::Tensor x = subtile::to(subtile::random({16, weights.shape()[1]}, "f16"), device);
  const subtile::Tensor y = subtile::matmul(x, weights);

  const subtile::Accuracy accuracy = subtile::Reference(x, tensor).check(y);
  std::printf("%s on %s: error %.1e\n", subtile::explain(x, weights).kernel.c_str(),
              device.name().c_str(), accuracy.error);
  return accuracy.error <= accuracy.bound ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
