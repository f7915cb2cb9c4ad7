#include <cstdio>

#include <subtile/subtile.hpp>

int main() {
  const subtile::Tensor weights = subtile::quantize(subtile::random({64, 256}, "f32"), "q4_0");
  const subtile::Tensor x = subtile::random({3, 256}, "f32", 1);
  const subtile::Tensor y = subtile::matmul(x, subtile::prepare(weights, "cpu"));
  const subtile::Accuracy accuracy = subtile::Reference(x, weights).check(y);
  std::printf("error %.1e\n", accuracy.error);

  try {
    subtile::matmul(y, subtile::prepare(weights));
  } catch (const subtile::Error& error) {  // Its type must be known across the library's edge.
    std::printf("%s\n", error.what());
    return accuracy.error <= accuracy.bound ? 0 : 1;
  }
  return 1;
}
