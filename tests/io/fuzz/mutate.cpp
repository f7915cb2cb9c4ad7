// `io_mutate PARSER COUNT SEED_FILE...` gives a fuzz target COUNT damaged copies of each seed, the
// same ones on every run, and prints how many tensors were decoded. It needs no libFuzzer.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <random>
#include <string>

#include "io/fuzz/targets.hpp"
#include "io/input_file.hpp"

namespace {

void damage(std::string& bytes, std::mt19937_64& random) {
  constexpr std::array<std::uint64_t, 6> kExtremes = {0,          1,          0x7FFFFFFF,
                                                      1ULL << 32, 1ULL << 63, ~0ULL};
  // Headers come first, so places near the start are the likelier.
  const std::size_t at = random() % (1 + random() % bytes.size());
  switch (random() % 8) {
    case 0: bytes.resize(at + 1); break;
    case 1: bytes.insert(at, bytes.substr(random() % bytes.size(), random() % 16)); break;
    case 2:
      bytes.replace(at, 8, subtile::io::bytes_of_number(kExtremes[random() % kExtremes.size()]));
      break;
    case 3: bytes[at] = static_cast<char>(random()); break;
    case 4: bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8); break;
    default:  // Another digit keeps JSON whole, and so reaches the checks behind the parser.
      if (const std::size_t digit = bytes.find_first_of("0123456789", at);
          digit != std::string::npos) {
        bytes[digit] = static_cast<char>('0' + random() % 10);
      }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, decltype(&fuzz_gguf)> targets = {{"gguf", fuzz_gguf},
                                                               {"imatrix", fuzz_imatrix},
                                                               {"npy", fuzz_npy},
                                                               {"safetensors", fuzz_safetensors},
                                                               {"settings", fuzz_settings}};
  if (argc < 4 || !targets.contains(argv[1]))
    throw std::invalid_argument("usage: io_mutate PARSER COUNT SEED_FILE...");
  const auto target = targets.at(argv[1]);
  for (int file = 3; file < argc; ++file) {
    const std::string seed(subtile::io::text_of(subtile::io::map_file(argv[file])));
    std::fprintf(stderr, "%s\n", argv[file]);
    std::mt19937_64 random(seed.size());
    for (int left = std::stoi(argv[2]); left > 0; --left) {
      std::string bytes = seed;
      for (std::uint64_t edits = 1 + random() % 3; edits > 0; --edits) damage(bytes, random);
      target(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    }
  }
  std::printf("%s\n", std::to_string(decoded_tensors()).c_str());
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
