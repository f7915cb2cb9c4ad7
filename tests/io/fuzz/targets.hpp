#pragma once

// One entry point for each parser, with libFuzzer's signature. An input may be refused with an
// `Error`; any other exception, and any broken promise, ends the program.

#include <cstddef>
#include <cstdint>

extern "C" {
int fuzz_gguf(const std::uint8_t* data, std::size_t size);
int fuzz_imatrix(const std::uint8_t* data, std::size_t size);
/// The input is a `config.json`.
int fuzz_settings(const std::uint8_t* data, std::size_t size);
int fuzz_npy(const std::uint8_t* data, std::size_t size);
/// The input is a `config.json`, a NUL, an index or nothing, a NUL, and a safetensors file.
int fuzz_safetensors(const std::uint8_t* data, std::size_t size);
}

/// How many tensors, entries or configurations have been read whole so far, which shows that inputs
/// get past the parsers.
std::int64_t decoded_tensors();
